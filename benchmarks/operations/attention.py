"""Attention prefill: FP8 per tensor and in blocks, bf16 quantised to FP8, bf16, and fp32."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import quantkernels as qk
import torch

from benchmarks.libraries import OURS
from benchmarks.model import BF16_OUTPUT_BOUND, Case, Contender, Measure, normal
from benchmarks.peers import attention as peers
from benchmarks.reference.attention import measure_against
from benchmarks.reference.quantize import quantize
from benchmarks.timing import Tensors


class Shape(NamedTuple):
    batch: int
    length: int
    heads: int
    kv_heads: int
    size: int


GPU_SHAPES = [
    Shape(1, 16384, 16, 16, 128),
    Shape(4, 4096, 32, 8, 128),
    Shape(16, 1024, 32, 8, 128),
    Shape(4, 4096, 32, 32, 64),
    Shape(2, 8192, 8, 8, 256),
]
CPU_SHAPES = [
    Shape(1, 4096, 2, 2, 128),
    Shape(1, 1024, 32, 8, 128),
    Shape(1, 1024, 32, 32, 64),
    Shape(1, 1024, 8, 8, 256),
]

PER_TENSOR = (0, 0, 0, 0)
PER_128_TOKENS = (1, 128, 1, 0)
FP32_BOUND = 1e-5
BF16_BOUND = 3e-3 + BF16_OUTPUT_BOUND
FP8_BOUND = 4e-2 + BF16_OUTPUT_BOUND


@dataclass(frozen=True)
class Variant:
    name: str
    bound: float
    peers: Callable[[torch.device, bool], list[Contender]] | None = None
    versus: str = ""
    block: tuple[int, ...] | None = None
    quantizes_in_call: bool = False
    dtype: torch.dtype = torch.bfloat16
    fast_accumulate: bool = False

    def operands(self, qkv: Tensors) -> Tensors:
        """q, k and v as attention takes them, then their scales."""
        if self.block is None:
            return tuple(x.to(self.dtype) for x in qkv)
        values, scales = zip(*(quantize(x, self.block) for x in qkv), strict=True)
        return (*values, *scales)

    def inputs(self, make_qkv: Callable[[], Tensors]) -> Tensors:
        return make_qkv() if self.quantizes_in_call else self.operands(make_qkv())

    def reference(self, causal: bool, *inputs: torch.Tensor) -> Measure:
        return measure_against(self.operands(inputs) if self.quantizes_in_call else inputs, causal)

    def attend(self, causal: bool, *inputs: torch.Tensor) -> Tensors:
        if self.block is None:
            return (qk.attention(*inputs, causal=causal),)
        if self.quantizes_in_call:
            q, k, v = (qk.quantize(x, "e4m3", block=self.block) for x in inputs)
        else:
            q, k, v = (qk.Quantized(inputs[i], inputs[i + 3], self.block) for i in range(3))
        return (qk.attention(q, k, v, causal=causal, fast_accumulate=self.fast_accumulate),)

    def contenders(self, device: torch.device, causal: bool) -> list[Contender]:
        others = self.peers(device, causal) if self.peers else []
        return [Contender(OURS, partial(self.attend, causal)), *others]


BF16 = Variant("bf16", BF16_BOUND, peers.unquantized)
FP32 = Variant("fp32", FP32_BOUND, peers.unquantized, dtype=torch.float32)
FP8_TENSOR = Variant("FP8 per tensor", FP8_BOUND, peers.per_tensor, block=PER_TENSOR)
FP8_BLOCK = Variant("FP8 block scale", FP8_BOUND, versus=FP8_TENSOR.name, block=PER_128_TOKENS)
FP8_FAST = Variant(
    "FP8 fast_accumulate",
    FP8_BOUND,
    versus=FP8_TENSOR.name,
    block=PER_TENSOR,
    fast_accumulate=True,
)
FROM_BF16 = Variant(
    "Quantise + block scale",
    FP8_BOUND,
    versus=BF16.name,
    block=PER_128_TOKENS,
    quantizes_in_call=True,
)


def random_qkv(shape: Shape, queries: int, device: torch.device) -> Tensors:
    q = normal(shape.batch, queries, shape.heads, shape.size, device=device)
    cache = shape.batch, shape.length, shape.kv_heads, shape.size
    return q, normal(*cache, device=device, seed=1), normal(*cache, device=device, seed=2)


def cases(device: torch.device) -> Iterator[Case]:
    is_cpu = device.type == "cpu"
    variants = [FP8_TENSOR, FP8_BLOCK, FROM_BF16, BF16, FP32 if is_cpu else FP8_FAST]
    for causal in (False, True):
        for shape in CPU_SHAPES if is_cpu else GPU_SHAPES:
            batch, length, heads, kv_heads, size = shape
            for variant in variants:
                yield Case(
                    figure="Causal attention" if causal else "Attention",
                    variant=variant.name,
                    shape=f"{batch}x{length}x{heads}/{kv_heads}x{size}",
                    inputs=partial(variant.inputs, partial(random_qkv, shape, length, device)),
                    reference=partial(variant.reference, causal),
                    bound=variant.bound,
                    contenders=variant.contenders(device, causal),
                    work=(2 if causal else 4) * batch * heads * length**2 * size,
                    unit="TFLOP/s",
                    versus=variant.versus,
                )
