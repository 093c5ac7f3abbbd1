"""The experts' weight gradient: a GEMM whose groups lie along K."""

from collections.abc import Iterator
from functools import partial
from itertools import pairwise

import quantkernels as qk
import torch

from benchmarks.libraries import EAGER, OURS
from benchmarks.model import BF16_OUTPUT_BOUND, Case, Contender, Measure, normal
from benchmarks.operations.gemm import Shape, uneven_offsets
from benchmarks.reference.gemm import real
from benchmarks.reference.sampling import worst_run
from benchmarks.timing import Tensors

# The GPU's are the gate and up weights of Qwen3-30B-A3B at 8,192 tokens, and of Mixtral at 4,096.
GPU_SHAPES = [Shape(1536, 2048, 65536, groups=128), Shape(28672, 4096, 8192, groups=8)]
CPU_SHAPES = [Shape(1024, 1024, 4096, groups=8)]
BLOCK = (1, 128)
MEASURED_ROWS = 64


def inputs(is_fp8: bool, shape: Shape, device: torch.device) -> Tensors:
    """The offsets, the transposes of the gradient and of x, and for FP8 their scales."""
    offsets = uneven_offsets(shape._replace(m=shape.k // BLOCK[1]), device) * BLOCK[1]
    gradient = normal(shape.k, shape.m, device=device)
    x = normal(shape.k, shape.n, device=device, seed=1)
    if not is_fp8:
        return offsets, gradient.T, x.T
    a, b = (
        qk.quantize(each.T, "e4m3", block=BLOCK, scale_strides=(1, each.shape[1]))
        for each in (gradient, x)
    )
    return offsets, a.values, b.values, a.scales, b.scales


def ours(offsets: torch.Tensor, a: torch.Tensor, b: torch.Tensor, *scales: torch.Tensor) -> Tensors:
    if not scales:
        return (qk.gemm(a, b, k_offsets=offsets),)
    a8, b8 = qk.Quantized(a, scales[0], BLOCK), qk.Quantized(b, scales[1], BLOCK)
    return (qk.gemm(a8, b8, k_offsets=offsets),)


def grouped_mm(offsets: torch.Tensor, a: torch.Tensor, b: torch.Tensor) -> Tensors:
    return (torch._grouped_mm(a, b.T, offsets[1:]),)


def measure_against(
    offsets: torch.Tensor, a: torch.Tensor, b: torch.Tensor, *scales: torch.Tensor
) -> Measure:
    """The worst error over the groups, in each one's last rows."""
    a_scales, b_scales = scales or (None, None)
    rows = slice(len(a) - MEASURED_ROWS, len(a))
    left, right = real(a, a_scales, rows), real(b, b_scales, slice(None))
    runs = []
    for group, (i, j) in enumerate(pairwise(offsets.tolist())):
        end = (group + 1) * len(a)
        runs.append((slice(end - MEASURED_ROWS, end), left[:, i:j] @ right[:, i:j].T))
    measure = worst_run((len(runs) * len(a), len(b)), runs)
    return lambda outputs: measure((outputs[0].flatten(0, 1),))


def cases(device: torch.device) -> Iterator[Case]:
    for shape in CPU_SHAPES if device.type == "cpu" else GPU_SHAPES:
        for variant, is_fp8 in ("bf16", False), ("FP8 block scale", True):
            yield Case(
                figure="Experts' weight gradient",
                variant=variant,
                shape=f"{shape.groups}x{shape.m}x{shape.n}x{shape.k}",
                inputs=partial(inputs, is_fp8, shape, device),
                reference=measure_against,
                bound=(1e-3 if is_fp8 else 1e-4) + BF16_OUTPUT_BOUND,
                contenders=[Contender(OURS, ours), *[Contender(EAGER, grouped_mm)] * (not is_fp8)],
                work=2 * shape.m * shape.n * shape.k,
                unit="TFLOP/s",
                versus="bf16" if is_fp8 else "",
            )
