"""GEMM in each type and scale mode: large, at decode sizes, and grouped for MoE."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import quantkernels as qk
import torch

from benchmarks.libraries import CUBLAS, CUBLASLT, DEEPGEMM, EAGER, OURS
from benchmarks.model import BF16_OUTPUT_BOUND, Case, Contender, normal
from benchmarks.peers import gemm as peers
from benchmarks.reference.gemm import measure_against
from benchmarks.timing import Tensors


class Shape(NamedTuple):
    m: int
    n: int
    k: int
    groups: int = 0


GPU_SHAPES = [
    Shape(8192, 8192, 8192),
    Shape(4096, 7168, 16384),
    Shape(4096, 24576, 1536),
    Shape(4096, 4096, 7168),
    Shape(512, 14336, 4096),
    Shape(128, 7168, 16384),
    Shape(64, 4096, 7168),
    Shape(16, 28672, 8192),
    Shape(1, 14336, 4096),
    Shape(8192, 4096, 7168, groups=32),
]
CPU_SHAPES = [Shape(2048, 2048, 2048), Shape(1, 14336, 4096)]
MOST_DECODE_ROWS = 128


@dataclass(frozen=True)
class Variant:
    name: str
    dtype: torch.dtype
    out_dtype: torch.dtype
    gpu_peers: Sequence[Contender] = ()
    cpu_peers: Sequence[Contender] = ()
    blocks: tuple[tuple[int, int], tuple[int, int]] | None = None

    def bound(self, k: int) -> float:
        if self.dtype == torch.bfloat16:
            return 1e-4 * max(1, k / 8192) + BF16_OUTPUT_BOUND
        sums = {torch.int8: 1e-5, torch.float32: 1e-5}.get(self.dtype, 1e-3)
        return {torch.int32: 0, torch.float32: sums}.get(self.out_dtype, sums + BF16_OUTPUT_BOUND)

    def inputs(self, shape: Shape, device: torch.device) -> Tensors:
        """a and b, then any scales, then any offsets."""
        stack = (shape.groups,) if shape.groups else ()
        a = normal(shape.m, shape.k, device=device)
        b = normal(*stack, shape.n, shape.k, device=device, seed=1)
        if self.blocks is None:
            if self.dtype == torch.int8:
                a, b = ((x * 32).round().clamp(-128, 127) for x in (a, b))
            return a.to(self.dtype), b.to(self.dtype)
        a8 = qk.quantize(a, self.dtype, block=self.blocks[0])
        b8 = qk.quantize(b, self.dtype, block=self.blocks[1])
        # Every library prefers them column-major.
        a_scales = a8.scales.T.contiguous().T if a8.scales.shape[1] > 1 else a8.scales
        offsets = [uneven_offsets(shape, device)] if stack else []
        return a8.values, b8.values, a_scales, b8.scales, *offsets

    def multiply(self, *inputs: torch.Tensor) -> Tensors:
        if self.blocks is None:
            return (qk.gemm(*inputs, out_dtype=self.out_dtype),)
        a, b = (qk.Quantized(inputs[i], inputs[i + 2], self.blocks[i]) for i in range(2))
        out = a.values.new_empty(a.shape[0], b.shape[-2], dtype=self.out_dtype)
        return (qk.gemm(a, b, out=out, group_offsets=inputs[4] if len(inputs) > 4 else None),)


def fp8(name: str, a: tuple[int, int], b: tuple[int, int], *gpu_peers: Contender) -> Variant:
    return Variant(name, torch.float8_e4m3fn, torch.bfloat16, gpu_peers, blocks=(a, b))


CUBLASLT_FP8 = Contender(CUBLASLT, peers.scaled_mm)
PYTORCH_MM = Contender(EAGER, peers.mm)
FP8_TENSOR = fp8("FP8 per tensor", (0, 0), (0, 0), CUBLASLT_FP8)
FP8_ROW = fp8("FP8 per row", (1, 0), (1, 0), Contender(EAGER, peers.scaled_mm))
FP8_BLOCK = fp8(
    "FP8 block scale", (1, 128), (128, 128), CUBLASLT_FP8, Contender(DEEPGEMM, peers.deep_gemm)
)
INT8 = Variant(
    "int8",
    torch.int8,
    torch.int32,
    [Contender(CUBLASLT, peers.int_mm)],
    [Contender(EAGER, peers.int_mm)],
)
BF16 = Variant("bf16", torch.bfloat16, torch.bfloat16, [Contender(CUBLAS, peers.mm)], [PYTORCH_MM])
FP32 = Variant("fp32", torch.float32, torch.float32, cpu_peers=[PYTORCH_MM])


def uneven_offsets(shape: Shape, device: torch.device) -> torch.Tensor:
    """Unpadded groups, whose sizes are up to seven times apart."""
    generator = random.Random(0)
    ends = torch.tensor([0] + [generator.randint(4, 28) for _ in range(shape.groups)]).cumsum(0)
    return (ends * shape.m // ends[-1]).to(device, torch.int32)


def case_of(variant: Variant, shape: Shape, device: torch.device) -> Case:
    m, n, k, _ = shape
    on_cpu = device.type == "cpu"
    others = variant.cpu_peers if on_cpu else variant.gpu_peers
    case = Case(
        figure="GEMM",
        variant=variant.name,
        shape=f"{m}x{n}x{k}",
        inputs=partial(variant.inputs, shape, device),
        reference=measure_against,
        bound=variant.bound(k),
        contenders=[Contender(OURS, variant.multiply), *others],
        work=2 * m * n * k,
        unit="TFLOP/s",
        versus="" if others else FP32.name,
    )
    if m > MOST_DECODE_ROWS:
        return case
    # Against another type's peer, only operations per second compare like with like.
    if on_cpu:
        return replace(case, figure="GEMM for decode")
    traffic = (m + n) * k * variant.dtype.itemsize + m * n * variant.out_dtype.itemsize
    return replace(case, figure="GEMM for decode", work=traffic, unit="TB/s")


def grouped_cases(variant: Variant, shape: Shape, device: torch.device) -> Iterator[Case]:
    """The groups, and one dense GEMM of their total size to compare them with."""
    dense = replace(case_of(variant, shape._replace(groups=0), device), figure="Grouped GEMM")
    yield replace(
        dense,
        variant=f"{variant.name}, {shape.groups} experts",
        inputs=partial(variant.inputs, shape, device),
        contenders=dense.contenders[:1],
        versus=f"{variant.name}, dense",
    )
    yield replace(dense, variant=f"{variant.name}, dense")


def cases(device: torch.device) -> Iterator[Case]:
    on_cpu = device.type == "cpu"
    for shape in CPU_SHAPES if on_cpu else GPU_SHAPES:
        if shape.groups:
            for variant in (FP8_TENSOR, FP8_BLOCK):
                yield from grouped_cases(variant, shape, device)
        else:
            for variant in (FP8_TENSOR, FP8_ROW, FP8_BLOCK, INT8, BF16, *[FP32] * on_cpu):
                yield case_of(variant, shape, device)
