"""One step of causal attention over a shuffled, paged KV cache: its inputs, check and floor."""

import math
from dataclasses import dataclass

import quantkernels as qk
import torch
from torch import Tensor

from benchmarks.model import Measure, normal
from benchmarks.operations.attention import BF16_BOUND, FP8_BOUND
from benchmarks.operations.decode import LATENT_KEY_SIZE, LATENT_VALUE_SIZE, shuffled_pages
from benchmarks.reference.attention import measure_against
from benchmarks.timing import Tensors

PER_TENSOR, PER_TOKEN = (0, 0, 0, 0), (1, 1, 1, 0)
LAUNCH_MICROSECONDS = 6
# What attention has reached on Hopper, per microsecond.
FLOPS_16_BIT, FLOPS_8_BIT = 800e6, 1180e6


@dataclass(frozen=True)
class Types:
    """Of q, k and v, where None is bf16."""

    name: str
    formats: tuple[str | None, str | None, str | None] = (None, None, None)
    block: tuple[int, ...] = PER_TENSOR

    @property
    def bound(self) -> float:
        """Only FP8 queries have their probabilities rounded to 8 bits."""
        return FP8_BOUND if self.formats[0] == "e4m3" else BF16_BOUND


BF16 = Types("bf16")
FP8 = Types("FP8", ("e4m3", "e4m3", "e4m3"))
FP8_CACHE = Types("bf16 Q, e4m3 cache", (None, "e4m3", "e4m3"))
INT8_CACHE = Types("bf16 Q, int8 cache per token", (None, "int8", "int8"), PER_TOKEN)
INT8_QK = Types("int8 Q and K, e4m3 V, per token", ("int8", "int8", "e4m3"), PER_TOKEN)
ALL_TYPES = (BF16, FP8, FP8_CACHE, INT8_CACHE, INT8_QK)


@dataclass(frozen=True)
class Problem:
    """Its inputs are the page table, the lengths, q, k and v, and then their scales."""

    types: Types
    queries: int
    lengths: tuple[int, ...]
    heads: int
    kv_heads: int
    size: int = 128
    page_size: int = 16

    def __str__(self) -> str:
        sizes = len(self.lengths), self.queries, max(self.lengths), self.heads
        return f"{'x'.join(map(str, sizes))}/{self.kv_heads}x{self.size}, {self.types.name}"

    @property
    def is_mla(self) -> bool:
        return self.size == LATENT_KEY_SIZE

    @property
    def value_size(self) -> int:
        return min(self.size, LATENT_VALUE_SIZE)

    @property
    def flops(self) -> float:
        pairs = sum(self.queries * (length - (self.queries - 1) / 2) for length in self.lengths)
        return 2 * pairs * self.heads * (self.size + self.value_size)

    def floor(self, read_rate: float) -> float:
        """Microseconds, given the bytes that memory delivers in one."""
        q, k, v = (1 if name else 2 for name in self.types.formats)
        key_bytes = self.size * k + (0 if self.is_mla else self.value_size * v)
        rows = len(self.lengths) * self.queries * self.heads
        traffic = sum(self.lengths) * self.kv_heads * key_bytes
        traffic += rows * (self.size * q + self.value_size * 2)
        rate = FLOPS_8_BIT if all(self.types.formats) else FLOPS_16_BIT
        return max(traffic / read_rate, self.flops / rate) + LAUNCH_MICROSECONDS

    def inputs(self, device: torch.device) -> Tensors:
        pages, places = shuffled_pages(self.lengths, self.page_size, device)
        cache = pages, self.page_size, self.kv_heads, self.size
        shapes = (len(self.lengths), self.queries, self.heads, self.size), cache, cache
        values, scales = [], []
        for seed, (shape, name) in enumerate(zip(shapes, self.types.formats, strict=True)):
            x = normal(*shape, device=device, seed=seed)
            codes = None if name is None else qk.quantize(x, name, block=self.types.block)
            values.append(x if codes is None else codes.values)
            scales.append(x.new_ones((1, 1, 1, 1)) if codes is None else codes.scales)
        return (*places, *values, *scales)

    def attend(self, inputs: Tensors) -> Tensors:
        table, lengths = inputs[:2]
        q, k, v = (
            x if x.element_size() > 1 else qk.Quantized(x, scales, self.types.block)
            for x, scales in self._operands(inputs)
        )
        return (qk.attention(q, k, v, causal=True, page_table=table, kv_lengths=lengths),)

    def reference(self, inputs: Tensors) -> Measure:
        """Of the last sequence, in float64. The others must be finite."""
        length = self.lengths[-1]
        pages = inputs[0][-1, : math.ceil(length / self.page_size)].long()

        def real(operand: int, rows: Tensor | slice) -> Tensor:
            x, scales = self._operands(inputs)[operand]
            codes = x.view(torch.uint8)[rows].view(x.dtype).float()
            return (codes * (scales if scales.numel() == 1 else scales[rows])).flatten(0, 1)[None]

        operands = real(0, slice(-1, None)), real(1, pages)[:, :length], real(2, pages)[:, :length]
        measure = measure_against(operands, causal=True)
        return lambda out: measure((out[0][-1:],)) if out[0].isfinite().all() else math.inf

    def _operands(self, inputs: Tensors) -> list[tuple[Tensor, Tensor]]:
        """The values and scales of q, k and v."""
        q, k, v, q_scales, k_scales, v_scales = inputs[2:]
        if self.is_mla:
            v, v_scales = k[..., :LATENT_VALUE_SIZE], k_scales
        return [(q, q_scales), (k, k_scales), (v, v_scales)]
