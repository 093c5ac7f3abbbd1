"""Quantising attention's Q or K, with a Hadamard rotation and mean subtraction against outliers."""

from typing import Literal, TypedDict, Unpack, overload

import torch
from torch import Tensor

from quantkernels import _operators
from quantkernels._core.arguments import Block, DType, read_flag, read_format
from quantkernels._core.call import Call
from quantkernels._core.operator import new_output
from quantkernels._core.quantized import Quantized
from quantkernels._core.scales import new_scales, read_scaling
from quantkernels._core.sequences import keep_sequences


class _Options(TypedDict, total=False):
    block: Block
    scale: Tensor | float | None
    hadamard: bool
    mean: Tensor | None
    channel_factors: Tensor | None
    cu_seqlens: Tensor | None


@overload
def quantize_heads(
    x: Tensor, dtype: DType, *, remove_mean: Literal[False] = False, **options: Unpack[_Options]
) -> Quantized: ...
@overload
def quantize_heads(
    x: Tensor, dtype: DType, *, remove_mean: Literal[True], **options: Unpack[_Options]
) -> tuple[Quantized, Tensor]: ...
def quantize_heads(
    x: Tensor,
    dtype: DType,
    *,
    block: Block = None,
    scale: Tensor | float | None = None,
    hadamard: bool = False,
    remove_mean: bool = False,
    mean: Tensor | None = None,
    channel_factors: Tensor | None = None,
    cu_seqlens: Tensor | None = None,
) -> Quantized | tuple[Quantized, Tensor]:
    """Quantises Q or K, after an optional Hadamard rotation, mean subtraction and smoothing.

    Args:
        x: [batch, tokens, heads, head size], or [tokens, heads, head size] with `cu_seqlens`
        dtype: e4m3, e4m3fnuz or int8
        block: One that `attention` takes, such as `(128, 1, 0)`. None is one scale for the tensor.
        scale: Given scales, instead of computed ones.
        hadamard: Spreads each row's outliers over its columns. The rotation is orthogonal, so
            `q @ k.T` is unchanged when both are rotated.
        remove_mean: Subtracts each sequence's mean over its tokens, after the rotation. It is for
            keys; pass the mean to `attention` as `k_mean`.
        mean: A given mean to subtract instead: fp32 [batch or 1, 1, heads, head size].
        channel_factors: fp32 [heads or kv heads, head size]. They multiply each channel after the
            mean is subtracted. To smooth, give Q some factors and K their reciprocals.
        cu_seqlens: int32 or int64 [batch + 1]: each sequence's first token, and then the end. The
            result keeps a copy.

    Returns:
        The operand, or with `remove_mean` that and the mean.
    """
    call = Call("quantize_heads")
    x = call.tensor("x", x)
    dtype = read_format("quantize_heads: dtype", dtype)
    sizes, given, _ = read_scaling(call, "", x, block, scale, None)
    remove_mean = read_flag("quantize_heads: remove_mean", remove_mean)
    if remove_mean and mean is not None:
        raise ValueError("quantize_heads: remove_mean finds the mean, but one is given; choose one")
    mean, starts = call.optional("mean", mean), call.optional("cu_seqlens", cu_seqlens)
    # The library does not write the tokens outside every sequence.
    codes = new_output(x, x.shape, call.storage(dtype), starts is not None)
    blocks = [] if block is None else sizes
    scales = given
    if scales is None:
        restarts = None if blocks[:1] == [1] else starts  # Scales per token have no spare rows.
        scales = new_scales(codes, blocks, None, restarts, has_unused=starts is not None)
    found = None
    if remove_mean:
        batch = x.shape[:1] if starts is None else [max(starts.numel() - 1, 0)]
        found = x.new_empty([*batch, 1, *x.shape[-2:]], dtype=torch.float32)
    output = codes, given, scales if given is None else None, blocks, dtype
    _operators.quantize_heads(
        call,
        x,
        output,
        hadamard,
        (mean, found),
        starts,
        given is not None,
        mean is not None,
        channel_factors,
    )
    operand = keep_sequences(call.quantized(codes, scales, sizes, dtype), starts)
    return operand if found is None else (operand, call.result(found))
