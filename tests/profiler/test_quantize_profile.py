"""qk-profile's quantisation operations, on the CPU."""

import pytest
from profiler_tools import assert_verified_and_repeated, run, types_on_every_cpu

PROBLEMS = [
    "quantize --shape 130x264",
    "quantize --shape 130x264 --block 1x128 --pow2 --nan-to-zero",
    "quantize --shape 130x264 --block 0x1 --scales-given",
    "quantize --shape 2x130x72 --block 1x1x128 --transposed-block 1x128",
    "quantize --shape 130x72 --block 128x128 --transposed",
    "quantize --shape 300x2x16 --block 128x1x0 --sequences 3",
    "quantize --shape 9x64 --block 1x0 --activation gelu-tanh --up",
    "quantize --shape 9x192 --block 1x0 --activation silu --up --hadamard 64",
    "dequantize --shape 300x2x16 --block 128x1x0 --sequences 3",
    "quant_max --shape 130x264 --transposed",
    "quant_max --shape 1000 --accumulate-amax",
    "update_multipliers --tensors 3 --length 5",
]


def type_options(operation):
    types = types_on_every_cpu(operation)
    if "format" in types:
        return f"--type {types['format']}"
    return f"--type {types['input']} --out-type {types['output']}"


@pytest.mark.parametrize("problem", PROBLEMS)
def test_a_problem_is_verified_and_its_verbose_line_repeats_it(problem):
    assert_verified_and_repeated(f"{problem} {type_options(problem.split()[0])}")


@pytest.mark.parametrize(
    "problem",
    [
        "quantize --shape 9x160 --block 1x128 --scale-type fp16 --zero-points --out-type int4",
        "quantize --shape 9x64 --block 1x32 --zero-points --scales-given --out-type int4",
        "quantize --shape 9x64 --block 1x32 --scale-type e8m0 --scale-rounding floor",
        "quantize --shape 2x9x64 --block 1x1x16 --scale-type e4m3 --tensor-scale --out-type e2m1",
        "quantize --shape 9x64 --block 1x16 --tensor-scale --tensor-scale-given --out-type e2m1",
        "dequantize --shape 2x9x64 --block 1x1x32 --zero-points --tensor-scale --type int4",
        "dequantize --shape 130x264 --block 128x128 --scale-type bf16",
    ],
)
def test_a_groupwise_problem_is_verified_and_its_verbose_line_repeats_it(problem):
    refusal = run(f"{problem} --device cpu --list").stderr
    if "DTYPES" in refusal or "INSTANCE_FILTER" in refusal:
        pytest.skip(refusal)
    assert_verified_and_repeated(problem)


@pytest.mark.parametrize(
    ("options", "fragment"),
    [
        ("--shape 4x8 --block 128", "one size for each axis"),
        ("--shape 8 --transposed", "two axes"),
        ("--shape 4x8 --transposed-block 1", "two sizes"),
        ("--shape 4x8 --up", "activation"),
    ],
)
def test_a_bad_problem_is_named(options, fragment):
    result = run(f"quantize {options} --device cpu --list")
    assert result.returncode == 2
    assert fragment in result.stderr


@pytest.mark.parametrize("shape", ["4096x8", "4096,8", "4096 X 8", "[4096, 8]"])
def test_a_shape_is_read_as_it_is_typed(shape):
    result = run(f"quantize --shape '{shape}' {type_options('quantize')} --device cpu --list")
    assert result.stdout.startswith("quantize: 4096x8 ")


@pytest.mark.parametrize(
    "shape", ["4,096x8", "16,384x8", "4,096", "16 384x8", "16 384,8", "4096,,8", "4096x", ""]
)
def test_a_shape_with_another_reading_is_refused(shape):
    result = run(f"quantize --shape '{shape}' --list")
    assert result.returncode == 2
    assert f'--shape is "{shape}"' in result.stderr
    assert "thousands separators" in result.stderr
