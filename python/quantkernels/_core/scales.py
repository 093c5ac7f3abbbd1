"""Reads the arguments that describe an output's scales, and allocates computed ones."""

import math
from collections.abc import Sequence
from typing import TypeAlias, TypeVar

import torch
from torch import Tensor

from quantkernels._core.arguments import Block, read_block, read_sizes
from quantkernels._core.call import Call
from quantkernels._core.operator import new_float32

T = TypeVar("T")

# Block, given scales, and the strides of computed ones.
Scaling: TypeAlias = tuple[list[int], Tensor | None, list[int] | None]


def swapped(per_axis: Sequence[T]) -> list[T]:
    """With the last two entries exchanged."""
    return [*per_axis[:-2], *per_axis[-2:][::-1]]


def read_scaling(
    call: Call,
    prefix: str,
    x: Tensor,
    block: Block,
    scale: Tensor | float | None,
    strides: Sequence[int] | None,
) -> Scaling:
    sizes = list(read_block(f"{call.operation}: {prefix}block", block, x.ndim))
    if strides is not None:
        name = f"{call.operation}: {prefix}scale_strides"
        if scale is not None:
            raise ValueError(f"{name} lays out computed scales, but they are given; leave it out")
        if len(read_sizes(name, strides)) != x.dim():
            raise ValueError(f"{name} is {strides!r}, but x has {x.dim()} axes; give one each")
        return sizes, None, list(strides)
    if scale is None:
        return sizes, None, None
    given = call.factor(f"{prefix}scale", scale)
    is_lone = given.dim() != x.dim() and given.numel() == 1
    return sizes, given.view((1,) * x.dim()) if is_lone else given, None


def new_scales(
    values: Tensor,
    block: list[int],
    strides: list[int] | None,
    cu_seqlens: Tensor | None = None,
    has_unused: bool = False,
    dtype: torch.dtype = torch.float32,
) -> Tensor:
    """An empty block is one scale for the tensor.

    Memory that a kernel may skip holds 1: gaps between strides, which `torch.save` would store,
    rows that no sequence uses, and with `has_unused` any scale.
    """
    sizes = values.shape
    shape = [1] * len(sizes)
    for axis, size in enumerate(block):
        if size > 0:
            shape[axis] = (sizes[axis] - 1) // size + 1
    if cu_seqlens is not None:
        has_unused = True
        if block:
            sequences = max(cu_seqlens.numel() - 1, 0)
            shape[0] = sequences + (sizes[0] // block[0] if block[0] > 0 else 0)
    if strides is None:
        if has_unused:
            return values.new_ones(shape, dtype=dtype)
        is_usual = dtype is torch.float32
        return new_float32(values, shape) if is_usual else values.new_empty(shape, dtype=dtype)
    count = math.prod(shape)
    span = 1 + sum([(size - 1) * stride for size, stride in zip(shape, strides, strict=True)])
    if count > 0 and (has_unused or span > count):
        return values.new_ones(span, dtype=dtype).as_strided(shape, strides)
    return values.new_empty_strided(shape, strides, dtype=dtype)
