"""qk-profile's append_kv, quantize_heads and merge_attention, on the CPU."""

import pytest
from profiler_tools import assert_verified_and_repeated, types_on_every_cpu

PROBLEMS = [
    "append_kv --kv-heads 2",
    "append_kv --heads 4 --kv-heads 2 --rotary-pairs 16 --interleaved --hadamard --page-size 3",
    "append_kv --kv-heads 1 --head-size 576 --value-size 0",
    "quantize_heads --batch 2 --heads 2 --scale blockscale --hadamard --remove-mean",
    "quantize_heads --heads 2 --head-size 80 --scale pertoken",
    "quantize_heads --heads 2 --scale perhead",
    "merge_attention --parts 3 --heads 2 --value-size 72",
]


def type_options(operation):
    types = types_on_every_cpu(operation)
    result = "--cache-type" if operation == "append_kv" else "--out-type"
    return f"--type {types['input']} {result} {types.get('codes', types['input'])}"


@pytest.mark.parametrize("problem", PROBLEMS)
def test_a_problem_is_verified_and_its_verbose_line_repeats_it(problem):
    operation, *options = problem.split()
    line = assert_verified_and_repeated(f"{problem} --tokens 130 {type_options(operation)}")
    assert set(options) <= set(line.split())
