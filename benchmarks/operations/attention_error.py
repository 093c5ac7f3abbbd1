"""Attention's error against the number of keys, with values whose sum does not cancel."""

from collections.abc import Iterator
from functools import partial

import torch

from benchmarks.model import BF16_OUTPUT_BOUND, Case
from benchmarks.operations import attention
from benchmarks.timing import Tensors

KEYS = (1024, 4096, 16384, 65536, 131072)
FP8_BOUND = 1e-2 + BF16_OUTPUT_BOUND


def qkv(keys: int, spread: float, device: torch.device) -> Tensors:
    # A GPU gets enough rows to fill it, so that no library shortens its sums with split-KV.
    queries, heads = (128, 1) if device.type == "cpu" else (1536, 32)
    q, k, v = attention.random_qkv(attention.Shape(1, keys, heads, 1, 128), queries, device)
    return q, k, 1 + spread * v


def cases(device: torch.device) -> Iterator[Case]:
    variants = [attention.FP8_TENSOR, attention.FP8_BLOCK, attention.BF16]
    if device.type != "cpu":
        variants.append(attention.FP8_FAST)
    for values, spread in (("V = 1", 0), ("V of mean 1", 1)):
        for keys in KEYS:
            for variant in variants:
                yield Case(
                    figure=f"Attention error with {values}",
                    variant=variant.name,
                    shape=str(keys),
                    inputs=partial(variant.inputs, partial(qkv, keys, spread, device)),
                    reference=partial(variant.reference, False),
                    bound=FP8_BOUND if variant.block else variant.bound,
                    promises_bound=not variant.fast_accumulate,
                    contenders=variant.contenders(device, False),
                )
