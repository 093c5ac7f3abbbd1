"""qk-profile's prepack, on the CPU."""

import pytest
from profiler_tools import assert_verified_and_repeated, types_on_every_cpu


@pytest.mark.parametrize("options", ["", "--to-plain"])
def test_prepack_is_verified_and_its_verbose_line_repeats_it(options):
    codes = types_on_every_cpu("prepack")["input"]
    line = assert_verified_and_repeated(f"prepack --n 70 --k 96 --type {codes} {options}")
    assert ("--to-plain" in line) == bool(options)
