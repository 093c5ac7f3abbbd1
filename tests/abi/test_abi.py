"""The headers keep the baseline's interface, and the check tells breaks from growth."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
END_OF_GEMM = "} qk_gemm_args;"
APPENDED = ("gemm.h", END_OF_GEMM, "qk_tensor added; int64_t more;" + END_OF_GEMM)
RETYPED = ("gemm.h", "int32_t allow_tf32;", "float allow_tf32;")

pytestmark = pytest.mark.skipif(not shutil.which("abidiff"), reason="needs abigail-tools")


def check(*options):
    command = [sys.executable, ROOT / "scripts/check_abi.py", *options]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.fixture
def check_edited(tmp_path):
    def with_edits(edits):
        include = shutil.copytree(ROOT / "include", tmp_path / "include")
        for name, old, new in edits:
            header = include / "quantkernels" / name
            assert header.read_text().count(old) == 1, old
            header.write_text(header.read_text().replace(old, new))
        return check("--include", include)

    return with_edits


def test_the_headers_keep_the_interface():
    result = check()
    assert result.returncode == 0, result.stdout + result.stderr


def test_the_baseline_names_no_folder():
    values = re.findall(r"='([^']*)'", (ROOT / "tests/abi/libquantkernels.abi").read_text())
    assert "qk_gemm" in values and not [value for value in values if "/" in value]


BREAKS = {
    "two fields change places": (
        "row_counts",
        ("gemm.h", "qk_tensor row_counts;", ""),
        ("gemm.h", "qk_tensor group_offsets;", "qk_tensor row_counts, group_offsets;"),
    ),
    "a field is retyped": ("allow_tf32", RETYPED),
    "a field is retyped while another is appended": ("allow_tf32", RETYPED, APPENDED),
    "a field is inserted": (
        "bias",
        ("gemm.h", "qk_tensor bias;", "int64_t early; qk_tensor bias;"),
    ),
    "a last field is removed": ("threads", ("core.h", "int64_t threads;", "")),
    "an unsized struct grows": (
        "qk_attention_part",
        ("merge_attention.h", "} qk_attention_part;", "int64_t added; } qk_attention_part;"),
    ),
    "a function is removed": (
        "qk_gpu_count",
        ("device.h", "QK_API int32_t qk_gpu_count(void);", ""),
    ),
    "a parameter is retyped": (
        "qk_allocate",
        ("device.h", "device, size_t bytes", "device, int bytes"),
    ),
    "an enumerator changes": (
        "QK_DTYPE_HIF8",
        ("core.h", "QK_DTYPE_HIF8 = 9", "QK_DTYPE_HIF8 = 13"),
    ),
    "a macro changes": ("QK_NO_SLOT", ("append_kv.h", "QK_NO_SLOT (-1)", "QK_NO_SLOT (-2)")),
}


@pytest.mark.parametrize("name", BREAKS)
def test_a_break_is_named(check_edited, name):
    culprit, *edits = BREAKS[name]
    result = check_edited(edits)
    assert "These changes break" in result.stderr
    assert result.returncode != 0 and culprit in result.stdout


def test_growth_passes(check_edited):
    result = check_edited(
        [
            APPENDED,
            ("core.h", "} qk_context;", "int64_t added; } qk_context;"),
            ("core.h", "QK_DTYPE_NONE = 0,", "QK_DTYPE_NONE = 0, QK_DTYPE_ADDED = 99,"),
            ("device.h", "/* 0 in a CPU build", "QK_API int qk_added(void);\n/* 0 in a CPU build"),
        ]
    )
    assert result.returncode == 0, result.stdout + result.stderr
