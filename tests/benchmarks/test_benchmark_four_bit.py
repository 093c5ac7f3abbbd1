"""The 4-bit benchmarks' formulas give the library's bits."""

import pytest
import torch

from benchmarks.operations import four_bit, quantize


@pytest.mark.parametrize("variant", four_bit.VARIANTS[1:], ids=lambda variant: variant.name)
def test_a_formula_is_exact(variant):
    inputs = quantize.inputs_of(variant, 40, 768, torch.device("cpu"))
    assert variant.exact_reference(*inputs)(variant.ours(*inputs)) == 0
