"""The report that an owner of an AMD GPU sends in, made on a simulated one."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

SCRIPT = Path(__file__).parents[2] / "scripts/gpu_report.py"
TESTS = "Devices.*/gpu:*.OneWholeTile/*_gfx*"


def report(folder, gpu, output, **environment):
    return subprocess.run(
        [sys.executable, "-B", SCRIPT, folder, "--output", output, "--tests", TESTS],
        env=os.environ | {"QK_SIMULATED_GPUS": gpu} | environment,
        capture_output=True,
        text=True,
    )


def test_it_has_the_gpu_the_tests_and_the_times(build, tmp_path):
    target = "gfx942" if "gfx942" in build.targets else build.targets[0]
    result = report(build.folder, target, tmp_path / "report.md")
    text = (tmp_path / "report.md").read_text()
    assert result.returncode == 0, text
    assert "Nothing failed" in text
    assert f"Simulated {target}" in text
    assert "say nothing of a GPU" in text
    assert re.search(r"\| GemmInstance \| [1-9]\d* \| \d+ \| 0 \|", text)
    assert re.search(rf"\| gemm_bf16_bf16_\w+_{target} \| 1 \| [\d.e+]+ \|.* pass \|", text)
    assert ("--type e4m3fnuz" in text) == (target == "gfx942")
    assert str(build.folder) not in text


def test_failures_are_in_it(build, tmp_path):
    result = report(build.folder, build.targets[0], tmp_path / "r.md", QK_SIMULATED_ORDER="none")
    text = (tmp_path / "r.md").read_text()
    assert result.returncode == 1
    assert re.search(r"\| GemmInstance \| 0 \| \d+ \| [1-9]\d* \| FAIL", text)
    assert "failed to launch a kernel: QK_SIMULATED_ORDER is none" in text


def test_it_outlives_a_crash(build, tmp_path):
    (tmp_path / "bin").mkdir()
    shutil.copy(build.folder / "CMakeCache.txt", tmp_path)
    (tmp_path / "bin/qk-profile").symlink_to(build.folder / "bin/qk-profile")
    tests = tmp_path / "bin/qk-tests"
    tests.write_text(
        '#!/bin/sh\n[ "$1" = --gtest_list_tests ] && printf "First.\\nSecond.\\n" && exit\n'
        'echo "Memory access fault"; kill -KILL $$\n'
    )
    tests.chmod(0o755)
    result = report(tmp_path, build.targets[0], tmp_path / "r.md", QK_SIMULATED_ORDER="none")
    text = (tmp_path / "r.md").read_text()
    assert result.returncode == 1
    assert text.count("CRASH") == text.count("Memory access fault") == 2


def test_a_gpu_that_cannot_be_used_is_refused_before_anything_runs(build, tmp_path):
    for gpu in ("", "gfx906"):
        result = report(build.folder, gpu, tmp_path / "report.md")
        assert result.returncode == 2
        assert "cannot use the GPU" in result.stderr
        assert not (tmp_path / "report.md").exists()
