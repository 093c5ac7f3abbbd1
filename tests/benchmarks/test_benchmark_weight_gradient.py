"""The experts' weight gradient, against its reference."""

import pytest
import torch

from benchmarks.operations import weight_gradient
from benchmarks.operations.gemm import Shape


@pytest.mark.parametrize("is_fp8", [True, False])
def test_it_meets_the_bound_and_other_groups_do_not(is_fp8):
    shape = Shape(80, 48, 1280, groups=3)
    offsets, *operands = weight_gradient.inputs(is_fp8, shape, torch.device("cpu"))
    measure = weight_gradient.measure_against(offsets, *operands)
    assert 1e-3 < measure(weight_gradient.ours(offsets, *operands)) < 3e-3
    assert is_fp8 or measure(weight_gradient.grouped_mm(offsets, *operands)) < 3e-3
    offsets[1] -= 128
    assert measure(weight_gradient.ours(offsets, *operands)) > 0.2
