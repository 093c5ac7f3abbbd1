"""A new NVIDIA target is one row of the target table."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SMALL_AMPERE = (
    'Target("sm_86", "nvidia", "ampere", 32, 99 * KIB, Speeds(82, 1695, 936, 512), '
    'also_serves=("sm_87",)),'
)
LARGE_BLACKWELL = (
    'Target("sm_100", "nvidia", "blackwell", 32, 227 * KIB, Speeds(148, 1965, 8000, 8192), '
    'has_pdl=True, emulates_fp8_mma=True, nvcc_suffix="a"),'
)


def generate(folder, row, *options, **environment):
    """Runs a copy of the generator, which has one more row, on the project's tables."""
    shutil.copytree(ROOT / "codegen", folder / "codegen")
    (folder / "include").symlink_to(ROOT / "include")
    table = folder / "codegen/targets.py"
    table.write_text(table.read_text().replace("TABLE = (", f"TABLE = ({row}"))
    command = [sys.executable, "-Bm", "codegen", f"--tables={ROOT / 'instances'}", "--output=out"]
    subprocess.run([*command, *options], cwd=folder, env=os.environ | environment, check=True)
    return folder / "out"


def calls_served(output, target):
    """Each operation, types, scale mode and head size that has an instance."""
    return {
        (e["operation"], *e["types"].values(), e["scale_mode"], e["tile"].get("head_size"))
        for e in json.loads((output / "manifest.json").read_text())["instances"]
        if e["target"] == target
    }


@pytest.mark.parametrize(
    ("row", "name", "arch", "has_fp8"),
    [(SMALL_AMPERE, "sm_86", "86", False), (LARGE_BLACKWELL, "sm_100", "100a", True)],
)
def test_one_row_gives_every_call_a_kernel(tmp_path, row, name, arch, has_fp8):
    output = generate(tmp_path, row, f"--gpu-targets={name},sm_89")
    assert calls_served(output, name) == calls_served(output, "sm_89") != set()
    assert f"set(QK_NVCC_ARCH_{name} {arch})" in (output / "build.cmake").read_text()
    assert f'{{"{name}", "{name}", {{.clock' in (output / "targets.hpp").read_text()
    # The matrix query and native_fp8 read these rows.
    rows = (output / "matrix_table.hpp").read_text().split(f"// {name}\n")[1].split("//")[0]
    assert "matrix_type::bf16" in rows
    assert ("matrix_type::e4m3" in rows) == has_fp8


def test_a_device_that_a_row_also_serves_gets_its_target(tmp_path):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 8.7\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    output = generate(tmp_path, SMALL_AMPERE, "--filter=dequantize_*", PATH=str(tmp_path))
    assert 'set(QK_GPU_TARGETS "sm_86")' in (output / "build.cmake").read_text()
    assert '{"sm_87", "sm_86", {.clock' in (output / "targets.hpp").read_text()
