"""Installs the latest commit as a user would. It needs a package index, and PyTorch installed."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

URL = "git+" + Path(__file__).resolve().parents[2].as_uri()
FILTER = "attention_*_generic;attention_*_neon;quantize_*_generic;quantize_*_neon"
PROGRAM = """
import sys, torch, quantkernels as qk
assert qk.__file__.startswith(sys.prefix)
print(sorted(qk.build_info().dtypes), qk.build_info().gpu_targets)
x = torch.full((1, 4, 1, 64), 448.0)
q = qk.quantize(x, "e4m3")
out = qk.attention(q, q, q)
print(out.dtype, torch.equal(out, x))
try:
    qk.quantize(x, "e5m2")
except NotImplementedError as error:
    print(error)
"""


@pytest.fixture
def python(tmp_path):
    """Runs a new environment's interpreter, outside the checkout."""
    subprocess.check_call([sys.executable, "-m", "venv", "--system-site-packages", tmp_path])
    # pip clones into TMPDIR. Paths relative to that clone let ccache serve most of the build.
    environment = {**os.environ, "TMPDIR": str(tmp_path), "CCACHE_BASEDIR": str(tmp_path)}
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return lambda *arguments: subprocess.run(
        [tmp_path / "bin/python", *arguments], cwd=tmp_path, env=environment, **options
    )


def install(python, **defines):
    settings = [f"-Ccmake.define.{name}={value}" for name, value in defines.items()]
    # The outer environment lends its PyTorch, but may have the package too.
    options = ["--ignore-installed", "--no-deps", "-Cbuild-dir=build"]
    return python("-m", "pip", "install", URL, *options, *settings)


def test_config_settings_choose_the_build(python):
    result = install(python, DTYPES="FP8;int8", GPU_TARGETS="none", INSTANCE_FILTER=FILTER)
    assert result.returncode == 0, result.stdout
    result = python("-c", PROGRAM)
    assert result.returncode == 0, result.stdout
    build, attention, refusal = result.stdout.splitlines()
    assert build == "['fp8', 'int8'] ()"
    assert attention == "torch.float32 True"
    assert "e5m2 is not in this build" in refusal


def test_an_unknown_target_stops_the_install(python):
    result = install(python, GPU_TARGETS="sm_35")
    assert result.returncode != 0
    assert "sm_35" in result.stdout and "gfx942" in result.stdout
