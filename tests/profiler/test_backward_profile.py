"""qk-profile's attention_backward, on the CPU."""

import pytest
from profiler_tools import assert_verified_and_repeated, types_on_every_cpu


@pytest.mark.parametrize(
    "options",
    ["--causal --dropout-percent 10", "--pack-keys --softcap 30 --sinks", "--bias hqk --grad-bias"],
)
def test_a_problem_is_verified_and_its_verbose_line_repeats_it(options):
    real = types_on_every_cpu("attention_backward")["input"]
    line = assert_verified_and_repeated(
        f"attention_backward --batch 2 --queries 70 --heads 4 --kv-heads 2 --type {real} {options}"
    )
    assert set(options.split()) <= set(line.split())
