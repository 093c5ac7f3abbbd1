"""What `matrix_params` says when it refuses. QK_BUILD_DIR and CXX are set by ctest."""

import os
import subprocess
from pathlib import Path

import pytest

if "QK_BUILD_DIR" not in os.environ:
    pytest.skip("QK_BUILD_DIR does not name a build", allow_module_level=True)

INCLUDES = [Path(__file__).parents[2] / "include", Path(os.environ["QK_BUILD_DIR"]) / "include"]


def errors_of(arguments):
    source = f"""
        #include <quantkernels/formats.hpp>
        #include <quantkernels/matrix_params.hpp>
        using namespace quantkernels;
        auto rows = matrix_params<matrix_target::{arguments}>::M;
    """
    flags = ["-std=c++17", "-Wall", "-Wextra", "-Wpedantic", "-Werror", "-fsyntax-only", "-xc++"]
    command = [os.environ.get("CXX", "c++"), *flags, *(f"-I{path}" for path in INCLUDES), "-"]
    result = subprocess.run(
        command, input=source, capture_output=True, text=True, env=os.environ | {"LC_ALL": "C"}
    )
    errors = [line for line in result.stderr.splitlines() if "error:" in line]
    assert bool(errors) == bool(result.returncode), result.stderr
    return errors


def test_a_supported_shape_compiles_as_cpp17():
    assert errors_of("sm_90, E4M3, E5M2, float, float, 64, 136, 32") == []


@pytest.mark.parametrize(
    ("arguments", "fragments"),
    [
        ("sm_80, E4M3, E4M3, float", ["sm_80 has no", "these types", "bf16 x bf16 -> fp32"]),
        ("gfx942, E4M3, E4M3, float, float, 16, 16, 32", ["gfx942", "e4m3fnuz|e5m2fnuz x"]),
        ("gfx1030, Fp16, Fp16, float", ["gfx1030 has no matrix instructions"]),
        ("gfx942, Bf16, Bf16, float, float, 16, 16, 32", ["this shape", "bf16: 32x32x8 16x16x16"]),
        ("sm_90, int8_t, int8_t, int, int, 64, 40", ["this shape", "{8,16,24,32,48,...,256}x32"]),
        ("amx, Bf16, Bf16, float, float, 17", ["this shape", "bf16: up to 16x16x32"]),
        ("sm_90, E2M1, E2M1, float", ["these types", "sint4|uint4 x sint4|uint4 -> sint32"]),
        (
            "gfx950, BlockScaled<E2M1, E4M3, 16>, BlockScaled<E2M1, E4M3, 16>, float",
            ["these types", "with e8m0 scales per 32, e4m3|e5m2|e2m1 x"],
        ),
        ("sm_120, E4M3, E2M1, float, float, 16, 8, 16", ["this shape", "; e2m1: 16x8x32;"]),
        ("sm_80, char, int8_t, int", ["a stated sign", "std::int8_t"]),
    ],
)
def test_a_refusal_is_one_error_that_gives_the_choices(arguments, fragments):
    errors = errors_of(arguments)
    assert len(errors) == 1
    for fragment in fragments:
        assert fragment in errors[0]
