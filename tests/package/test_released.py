"""0.1.0's examples, compiled against 0.1.0's own headers, run on this library."""

import os
import re
import shutil
import sys

import pytest
from package_tools import ROOT, attempt, cached, cmake, configure, run

RELEASE = "28c3732"


@pytest.fixture(scope="module")
def examples(prefix, config):
    if attempt("git", "-C", ROOT, "cat-file", "-e", RELEASE).returncode != 0:
        pytest.skip("the checkout lacks the release's commit")
    if "CK_ENABLE_ALL_DTYPES" not in config or config["QK_INSTANCE_FILTER"]:
        pytest.skip("this build may leave out what the examples run")
    old = prefix.parent / "released"
    old.mkdir()
    run("git", "-C", ROOT, "archive", "-o", old / "files.tar", RELEASE)
    shutil.unpack_archive(old / "files.tar", old)
    # Configuring generates the rest of its headers.
    options = "-DGPU_TARGETS=none", "-DINSTANCES_ONLY=ON", f"-DPython3_EXECUTABLE={sys.executable}"
    run(*configure(old, old / "configured", *options))
    shutil.copytree(old / "configured/include", old / "include", dirs_exist_ok=True)
    shutil.copytree(prefix, old, True, shutil.ignore_patterns("include"), dirs_exist_ok=True)

    ccache = cached("QK_CCACHE")
    launcher = [] if ccache.endswith("NOTFOUND") else [f"-DCMAKE_CXX_COMPILER_LAUNCHER={ccache}"]
    run(*configure(old / "client_example", old / "build", f"-DCMAKE_PREFIX_PATH={old}", *launcher))
    run(*cmake("--build", old / "build", "--parallel", str(os.cpu_count())))
    return old / "build"


def errors_in(printed):
    """Against float64, by the row's label."""
    rows = re.findall(r"^(\S.*?) +\d+\.\d+ ms +(\d\S+)", printed, re.M)
    return {label: float(error) for label, error in rows}


@pytest.mark.parametrize("name", ["attention", "gemm", "norm_gemm", "serving"])
def test_its_errors_are_those_of_todays_example(name, examples, example):
    old, new = errors_in(run(examples / name)), errors_in(run(example(name)))
    assert old and old == pytest.approx({label: new[label] for label in old}, rel=0.02)


def test_the_c_example_prints_the_same(examples, example):
    assert run(examples / "minimal") == run(example("minimal"))


def test_instances_can_be_listed_and_pinned(examples):
    assert "attention_e4m3_" in run(examples / "pick_fastest")
