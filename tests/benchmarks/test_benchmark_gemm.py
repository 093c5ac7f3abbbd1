"""GEMM's reference, against a plain product of the dequantised operands."""

import itertools

import pytest
import torch

from benchmarks.operations import gemm
from benchmarks.reference.gemm import measure_against
from benchmarks.reference.quantize import dequantize


@pytest.mark.parametrize("variant", [gemm.FP8_TENSOR, gemm.FP8_BLOCK], ids=lambda one: one.name)
def test_the_reference_sees_a_wrong_row_at_either_end_of_any_group(variant):
    inputs = variant.inputs(gemm.Shape(500, 256, 256, groups=3), torch.device("cpu"))
    a = dequantize(inputs[0], inputs[2], variant.blocks[0]).double()
    b = dequantize(inputs[1], inputs[3], (1, *variant.blocks[1])).double()
    groups = list(itertools.pairwise(inputs[4].tolist()))
    assert len({end - begin for begin, end in groups}) > 1
    right = torch.cat([a[begin:end] @ b[group].T for group, (begin, end) in enumerate(groups)])
    measure = measure_against(*inputs)
    assert measure((right,)) < 1e-6
    for begin, end in groups:
        for row in (begin, end - 1):
            wrong = right.clone()
            wrong[row] = 0
            assert measure((wrong,)) > variant.bound(256)
