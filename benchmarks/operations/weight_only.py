"""GEMM with 4-bit and 8-bit weights, beside the vendor's bf16."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial

import quantkernels as qk
import torch
from quantkernels._ops.prepack import Prepacked

from benchmarks.libraries import EAGER, OURS
from benchmarks.model import BF16_OUTPUT_BOUND, Case, Contender, Measure, normal
from benchmarks.operations import gemm
from benchmarks.peers.gemm import PackedInt4
from benchmarks.reference import weights as reference
from benchmarks.timing import Tensors

FIGURE = "GEMM with quantised weights"
# Llama 3 8B's gate and up layer, and 70B's down layer.
GPU_SHAPES = [gemm.Shape(m, 28672, 4096) for m in (1, 16, 64, 4096)]
GPU_SHAPES += [gemm.Shape(m, 8192, 28672) for m in (16, 256)]
CPU_SHAPES = [gemm.Shape(m, 14336, 4096) for m in (1, 256)]


@dataclass(frozen=True)
class Variant:
    name: str
    recipe: str
    """As `quantize` names it."""
    dtype: str
    block: tuple[int, int]
    scale_dtype: str | None = None
    asymmetric: bool = False
    quantizes_a: bool = False
    prepacks: bool = True
    cpu_peers: Sequence[Contender] = field(default=(), compare=False)

    @property
    def bound(self) -> float:
        is_exact = self.dtype in ("int8", "e4m3") or self.quantizes_a
        return (1e-3 if is_exact else 4e-3) + BF16_OUTPUT_BOUND

    def weight(self, n: int, k: int, device: torch.device) -> qk.Quantized:
        b = qk.quantize(
            normal(n, k, device=device, seed=1),
            self.recipe,
            block=self.block,
            scale_dtype=self.scale_dtype,
            asymmetric=self.asymmetric,
        )
        return qk.prepack(b) if self.prepacks else b

    def inputs(self, shape: gemm.Shape, device: torch.device) -> Tensors:
        """a, b's values and scales, then b's zero points or tensor scale, or a's scales."""
        a = normal(shape.m, shape.k, device=device)
        b = self.weight(shape.n, shape.k, device)
        if self.quantizes_a:
            a8 = qk.quantize(a, "int8", block=(1, 0))
            return a8.values, b.values, b.scales, a8.scales
        extras = (x for x in (b.zero_points, b.tensor_scale) if x is not None)
        return a, b.stored_values, b.scales, *extras

    def operands(self, *inputs: torch.Tensor) -> tuple[torch.Tensor | qk.Quantized, qk.Quantized]:
        a, values, scales, last = *inputs[:3], inputs[-1]
        b = qk.Quantized(
            values,
            scales,
            self.block,
            self.dtype,
            zero_points=last if self.asymmetric else None,
            tensor_scale=last if self.recipe == "nvfp4" else None,
        )
        if is_prepacked(self, values.device):
            b = Prepacked(b, values)
        return qk.Quantized(a, last, (1, 0)) if self.quantizes_a else a, b

    def multiply(self, *inputs: torch.Tensor) -> Tensors:
        return (qk.gemm(*self.operands(*inputs)),)

    def measure_against(self, *inputs: torch.Tensor) -> Measure:
        a, b = self.operands(*inputs)
        return reference.measure_against(a, copy.copy(b))  # A copy has the plain layout.


@cache
def is_prepacked(variant: Variant, device: torch.device) -> bool:
    return variant.weight(128, 256, device).is_prepacked


INT4 = Variant("int4, blocks of 128", "int4", "int4", (1, 128), "bf16")
VARIANTS = (
    replace(INT4, cpu_peers=[Contender(EAGER, PackedInt4())]),
    replace(INT4, name="int4, blocks of 128, not prepacked", prepacks=False),
    replace(INT4, name="int4, blocks of 32, zero points", block=(1, 32), asymmetric=True),
    Variant("MXFP4", "mxfp4", "e2m1", (1, 32)),
    Variant("NVFP4", "nvfp4", "e2m1", (1, 16)),
    Variant("MXFP8", "mxfp8", "e4m3", (1, 32)),
    Variant("e4m3, blocks of 128x128", "e4m3", "e4m3", (128, 128)),
    Variant("int8 per row", "int8", "int8", (1, 0)),
    replace(INT4, name="int4, blocks of 128, int8 activations", quantizes_a=True, prepacks=False),
)


def case_of(variant: Variant, shape: gemm.Shape, device: torch.device) -> Case:
    peers = variant.cpu_peers if device.type == "cpu" else ()
    return Case(
        figure=FIGURE,
        variant=variant.name,
        shape=f"{shape.m}x{shape.n}x{shape.k}",
        inputs=partial(variant.inputs, shape, device),
        reference=variant.measure_against,
        bound=variant.bound,
        contenders=[Contender(OURS, variant.multiply), *peers],
        work=2 * shape.m * shape.n * shape.k,
        unit="TFLOP/s",
        versus="" if peers else gemm.BF16.name,
    )


def cases(device: torch.device) -> Iterator[Case]:
    for shape in CPU_SHAPES if device.type == "cpu" else GPU_SHAPES:
        yield from (case_of(variant, shape, device) for variant in VARIANTS)
        unquantised = gemm.case_of(gemm.BF16, shape, device)
        yield replace(
            unquantised, figure=FIGURE, work=2 * shape.m * shape.n * shape.k, unit="TFLOP/s"
        )
