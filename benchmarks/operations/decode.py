"""Attention over a paged KV cache: decode, uneven batches, MLA, and prefill."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import quantkernels as qk
import torch

from benchmarks.libraries import EAGER, FLASH_ATTENTION_3, OURS
from benchmarks.model import Case, Contender, Measure, normal
from benchmarks.operations import attention as dense
from benchmarks.peers.attention import decode_by_groups, flash_attention_3_over_pages
from benchmarks.reference.attention import measure_against
from benchmarks.reference.quantize import quantize
from benchmarks.timing import Tensors

PAGE_SIZE = 16
LATENT_KEY_SIZE, LATENT_VALUE_SIZE = 576, 512


@dataclass(frozen=True)
class Batch:
    name: str
    lengths: Sequence[int]
    heads: int = 32
    kv_heads: int = 8
    size: int = 128
    queries: int = 1

    @property
    def is_latent(self) -> bool:
        return self.size == LATENT_KEY_SIZE


def even(sequences: int, length: int) -> Batch:
    return Batch(f"{sequences}x{length}", [length] * sequences)


def latent(sequences: int, length: int, heads: int) -> Batch:
    name = f"{sequences}x{length}, {heads} heads"
    return Batch(name, [length] * sequences, heads, 1, LATENT_KEY_SIZE)


GPU_BATCHES = {
    "Paged decode": [even(64, 4096), even(8, 32768), even(1, 131072), even(256, 512)],
    "Uneven decode": [even(64, 1016), Batch("32768 + 63x512", [32768] + [512] * 63)],
    "Latent decode": [latent(64, 4096, 16), latent(64, 4096, 128)],
}
CPU_BATCHES = [even(16, 4096), even(1, 32768)]
GPU_PREFILL = dense.Shape(4, 4096, 32, 8, 128)


def shuffled_pages(lengths: Sequence[int], size: int, device: torch.device) -> tuple[int, Tensors]:
    """The number of pages, and the page table and lengths."""
    counts = [-(-length // size) for length in lengths]
    shuffled = torch.randperm(sum(counts), generator=torch.Generator().manual_seed(0))
    table = torch.nn.utils.rnn.pad_sequence(list(shuffled.split(counts)), batch_first=True)
    return sum(counts), tuple(x.to(device, torch.int32) for x in (table, torch.tensor(lengths)))


@dataclass(frozen=True)
class Variant:
    """Inputs are q, k, v, the page table, the lengths, and for FP8 the three tensors' scales."""

    name: str
    bound: float
    has_fp8_cache: bool = False
    has_fp8_queries: bool = False
    versus: str = ""

    def inputs(self, batch: Batch, device: torch.device) -> Tensors:
        pages, places = shuffled_pages(batch.lengths, PAGE_SIZE, device)
        q = normal(len(batch.lengths), batch.queries, batch.heads, batch.size, device=device)
        cache = pages, PAGE_SIZE, batch.kv_heads, batch.size
        k, v = (normal(*cache, device=device, seed=seed) for seed in (1, 2))
        if not self.has_fp8_cache:
            return (q, k, v, *places)
        (q8, q_scale), (k, k_scale), (v, v_scale) = (
            quantize(x, dense.PER_TENSOR) for x in (q, k, v)
        )
        if not self.has_fp8_queries:
            q8, q_scale = q, torch.ones_like(q_scale)
        return (q8, k, v, *places, q_scale, k_scale, v_scale)

    def attend(self, batch: Batch, causal: bool, *inputs: torch.Tensor) -> Tensors:
        qkv, table, lengths, scales = unpack(batch, inputs)
        q, k, v = (
            qk.Quantized(x, scales[i], dense.PER_TENSOR) if x.element_size() == 1 else x
            for i, x in enumerate(qkv)
        )
        return (qk.attention(q, k, v, causal=causal, page_table=table, kv_lengths=lengths),)


def unpack(batch: Batch, inputs: Tensors) -> tuple[Tensors, torch.Tensor, torch.Tensor, Tensors]:
    q, k, v, table, lengths = inputs[:5]
    scales = inputs[5:]
    if batch.is_latent:
        v, scales = k[..., :LATENT_VALUE_SIZE], scales[:2] + scales[1:2]
    return (q, k, v), table, lengths, scales


def reference(batch: Batch, causal: bool, *inputs: torch.Tensor) -> Measure:
    """The worst of the first, middle and last sequences, each gathered from its pages."""
    (q, k, v), table, _, scales = unpack(batch, inputs)

    def of_sequence(index: int) -> Measure:
        length = batch.lengths[index]
        pages = table[index, : -(-length // PAGE_SIZE)].long()
        cache = (x.view(torch.uint8)[pages].view(x.dtype).flatten(0, 1) for x in (k, v))
        return measure_against(
            (q[None, index], *(x[None, :length] for x in cache), *scales), causal
        )

    measures = {index: of_sequence(index) for index in {0, len(q) // 2, len(q) - 1}}

    def measure(outputs: Tensors) -> float:
        (out,) = outputs
        if len(out) != len(q) or not out.isfinite().all():
            return math.inf
        return max(of((out[None, index],)) for index, of in measures.items())

    return measure


FP8 = Variant("FP8", dense.FP8_BOUND, has_fp8_cache=True, has_fp8_queries=True)
FP8_CACHE = Variant("bf16 Q, FP8 cache", dense.FP8_BOUND, has_fp8_cache=True, versus=FP8.name)
BF16 = Variant("bf16", dense.BF16_BOUND)


def decode_case(figure: str, variant: Variant, batch: Batch, device: torch.device) -> Case:
    contenders = [Contender(OURS, partial(variant.attend, batch, False))]
    if device.type != "cpu" and not variant.versus and not batch.is_latent:
        contenders.append(Contender(FLASH_ATTENTION_3, flash_attention_3_over_pages))
    key_bytes = batch.size * (1 if batch.is_latent else 2) * (1 if variant.has_fp8_cache else 2)
    return Case(
        figure=figure,
        variant=variant.name,
        shape=batch.name,
        inputs=partial(variant.inputs, batch, device),
        reference=partial(reference, batch, False),
        bound=variant.bound,
        contenders=contenders,
        work=sum(batch.lengths) * batch.kv_heads * key_bytes,
        unit="TB/s",
        versus=variant.versus,
    )


def dense_decode_case(batch: Batch, device: torch.device) -> Case:
    """For PyTorch, which has no pages: an even batch in a dense KV cache, stored heads first."""
    shape = dense.Shape(
        len(batch.lengths), batch.lengths[0], batch.heads, batch.kv_heads, batch.size
    )

    def inputs() -> Tensors:
        q, k, v = dense.random_qkv(shape, 1, device)
        return (q, *(x.transpose(1, 2).contiguous().transpose(1, 2) for x in (k, v)))

    return Case(
        figure="Decode",
        variant="bf16, dense",
        shape=batch.name,
        inputs=inputs,
        reference=partial(dense.BF16.reference, False),
        bound=dense.BF16_BOUND,
        contenders=[
            Contender(OURS, partial(dense.BF16.attend, False)),
            Contender(EAGER, decode_by_groups),
        ],
        work=4 * sum(batch.lengths) * batch.heads * batch.size,
        unit="TFLOP/s",
    )


def cpu_cases(batch: Batch, device: torch.device) -> Iterator[Case]:
    """They count operations rather than bytes, so that caches of different types compare."""
    usual = dense_decode_case(batch, device)
    for variant in (FP8, FP8_CACHE, BF16):
        case = decode_case(usual.figure, variant, batch, device)
        name = f"{variant.name}, paged"
        yield replace(case, variant=name, versus=usual.variant, work=usual.work, unit=usual.unit)
    yield usual


def prefill_cases(shape: dense.Shape, device: torch.device) -> Iterator[Case]:
    sequences, length, heads, kv_heads, size = shape
    batch = Batch("", [length] * sequences, heads, kv_heads, size, queries=length)
    for causal in (False, True):
        case = partial(
            Case,
            figure="Prefill over pages",
            shape=f"{sequences}x{length}x{heads}/{kv_heads}x{size}" + ", causal" * causal,
            work=(2 if causal else 4) * sequences * heads * length**2 * size,
            unit="TFLOP/s",
        )
        for paged, whole in ((FP8, dense.FP8_TENSOR), (BF16, dense.BF16)):
            yield case(
                variant=f"{paged.name}, dense",
                inputs=partial(whole.inputs, partial(dense.random_qkv, shape, length, device)),
                reference=partial(whole.reference, causal),
                bound=whole.bound,
                contenders=[Contender(OURS, partial(whole.attend, causal))],
            )
            yield case(
                variant=f"{paged.name}, pages of {PAGE_SIZE}",
                inputs=partial(paged.inputs, batch, device),
                reference=partial(reference, batch, causal),
                bound=paged.bound,
                contenders=[Contender(OURS, partial(paged.attend, batch, causal))],
            )


def cases(device: torch.device) -> Iterator[Case]:
    if device.type == "cpu":
        for batch in CPU_BATCHES:
            yield from cpu_cases(batch, device)
        return
    for figure, batches in GPU_BATCHES.items():
        for batch in batches:
            for variant in (FP8, FP8_CACHE, BF16):
                yield decode_case(figure, variant, batch, device)
    yield from prefill_cases(GPU_PREFILL, device)
