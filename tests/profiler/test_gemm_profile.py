"""qk-profile gemm, on the CPU."""

import pytest
from profiler_tools import INSTANCES, repeat, rows_of, run

SIZES = "--m 70 --n 130 --k 300"
PROBLEMS = [
    ("e4m3", "e4m3", "pertensor", "--bias --fast-accumulate"),
    ("e4m3", "e5m2", "rowwise", "--accumulate --batch-invariant"),
    ("e4m3", "e4m3", "blockscale", "--groups 5 --offsets"),
    ("e4m3", "e4m3", "blockscale", "--groups 3 --k-offsets"),
    ("e4m3", "e4m3", "blockscale", "--row-major-scales --groups 3 --counts"),
    ("e4m3", "e4m3", "blockscale", "--scale-block 32 --scale-type bf16"),
    ("int8", "int8", "rowwise", "--scale-type fp16"),
    ("e4m3", "e4m3", "blockscale", "--activation silu --gate first --out-type e4m3 --bias"),
    ("e4m3", "e4m3", "rowwise", "--activation gelu --out-type e4m3 --scales-given"),
    ("bf16", "bf16", "no_scale", "--activation clamped_swiglu --gate interleaved --offsets"),
    ("int8", "int8", "rowwise", "--out-type int8 --groups 3 --counts"),
    ("int8", "int8", "groupwise", "--groups 2 --shared-b"),
    ("int8", "int8", "no_scale", "--out-type int32 --bias"),
    ("bf16", "e4m3", "blockscale", "--transpose-a"),
    ("fp32", "fp32", "no_scale", "--transpose-b --tf32"),
    ("fp64", "fp64", "no_scale", "--groups 1 --counts"),
]


def type_options(a, b, scale):
    if not any(
        (one["operation"], one["types"], one["scale_mode"]) == ("gemm", {"a": a, "b": b}, scale)
        and one["target"] in ("generic", "neon")
        for one in INSTANCES
    ):
        pytest.skip("this build has no such GEMM for every CPU")
    return f"--type {a} --b-type {b} --scale {scale} --device cpu"


@pytest.mark.parametrize(("a", "b", "scale", "options"), PROBLEMS)
def test_a_problem_is_verified_and_its_verbose_line_repeats_it(a, b, scale, options):
    command = f"gemm {SIZES} {type_options(a, b, scale)} {options} --no-time --csv"
    first = run(command, QK_VERBOSE="1")
    assert {row["check"] for row in rows_of(first)} - {"refused"} == {"pass"}
    line = first.stderr.splitlines()[0]
    assert set(options.split()) <= set(line.split())
    assert [row["check"] for row in repeat(line)] == ["pass"]


def test_timed_accumulation_is_verified_and_has_both_rates():
    types = type_options("e4m3", "e4m3", "pertensor")
    command = f"gemm {SIZES} {types} --out-type fp32 --accumulate --threads 1 --csv"
    name = rows_of(run(f"{command} --list"))[0]["instance"]
    (row,) = rows_of(run(f"{command} --instance {name}"))
    microseconds = float(row["microseconds"])
    assert row["check"] == "pass"
    assert float(row["rate"]) * microseconds == pytest.approx(2 * 70 * 130 * 300 / 1e6, rel=0.02)
    assert float(row["terabytes_per_second"]) * microseconds == pytest.approx(
        (200 * 300 + 8 * 70 * 130) / 1e6, rel=0.02
    )


@pytest.mark.parametrize(
    ("options", "fragment"),
    [
        ("--offsets --counts", "leave out --offsets"),
        ("--gate first", "activation is none"),
        ("--scales-given", "out.scales is missing"),
        ("--type fp32 --scale rowwise", "only 8-bit and 4-bit types"),
        ("--type e4m3 --transpose-a", "make it contiguous"),
        ("--type int8 --b-type e4m3", "a is int8 and b is e4m3"),
    ],
)
def test_a_bad_problem_is_named(options, fragment):
    result = run(f"gemm {options} --device cpu --list")
    assert result.returncode == 2
    assert fragment in result.stderr
