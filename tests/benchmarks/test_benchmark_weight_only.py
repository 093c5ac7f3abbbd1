"""GEMM with quantised weights: its reference, its peer and its sweep."""

import pytest
import quantkernels as qk
import torch

from benchmarks.gemm_sweep import weights
from benchmarks.operations import weight_only
from benchmarks.operations.gemm import Shape
from benchmarks.reference.weights import real_weights

CPU = torch.device("cpu")
SHAPE = Shape(5, 336, 256)


@pytest.mark.parametrize("variant", weight_only.VARIANTS, ids=lambda variant: variant.name)
def test_each_contender_meets_the_bound_and_other_weights_do_not(variant):
    case = weight_only.case_of(variant, SHAPE, CPU)
    a, values, *rest = inputs = case.inputs()
    measure = case.reference(*inputs)
    _, b = variant.operands(*inputs)
    assert torch.allclose(real_weights(b, slice(None)).float(), qk.dequantize(b), rtol=1e-6, atol=0)
    others = values.view(torch.uint8).flip(0).view(values.dtype)
    for contender in case.contenders:
        assert measure(contender.call(inputs)) < case.bound
        assert measure(contender.call((a, others, *rest))) > 0.5


def test_the_sweep_times_each_format_and_cublas():
    times = weights.measure(SHAPE, CPU, batches=1)
    assert set(times) == {"cuBLAS", *(variant.name for variant in weight_only.VARIANTS)}
    assert list(weights.sweep(9, 1)) == list(weights.sweep(9, 1)) != list(weights.sweep(9, 2))


def test_the_summary_keeps_the_sizes_of_m_apart():
    ours = {variant.name: 1.0 for variant in weight_only.VARIANTS}
    shapes = [Shape(m, 1, 1) for m in (1, 16, 2000)]
    line = next(weights.summary(shapes, [ours | {"cuBLAS": time} for time in (8.0, 2.0, 0.5)]))
    assert line.endswith("4.00, 2.00 for M 1 to 16; 0.50, 0.50 for M 1024 to 4096")
