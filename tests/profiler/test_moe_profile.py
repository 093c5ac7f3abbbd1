"""qk-profile's route and moe, on the CPU."""

import pytest
from profiler_tools import assert_verified_and_repeated, types_on_every_cpu

SIZES = "--tokens 70 --experts 8 --top-k 3"


@pytest.mark.parametrize(
    "options", ["", "--scoring sigmoid --renormalize --bias --groups 4 --top-groups 2"]
)
def test_route_is_verified_and_its_verbose_line_repeats_it(options):
    logits = types_on_every_cpu("route")["input"]
    line = assert_verified_and_repeated(f"route {SIZES} --type {logits} {options}")
    assert set(options.split()) <= set(line.split())


@pytest.mark.parametrize(
    "options", ["--gate none", "--bias --activation clamped_swiglu --gate interleaved"]
)
def test_moe_is_verified_and_its_verbose_line_repeats_it(options):
    x = types_on_every_cpu("moe")["input"]
    line = assert_verified_and_repeated(
        f"moe {SIZES} --hidden 96 --intermediate 40 --type {x} {options}"
    )
    assert set(options.split()) <= set(line.split())
