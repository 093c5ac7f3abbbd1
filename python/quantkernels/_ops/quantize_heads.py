"""Quantising attention's queries or keys, with remedies for their outliers."""

from typing import Literal, TypedDict, Unpack, overload

import torch
from torch import Tensor

from quantkernels import _native
from quantkernels._core.arguments import Block, DType, read_flag, read_format
from quantkernels._core.call import Call
from quantkernels._core.operator import Launch, new_like, operator
from quantkernels._core.quantized import Quantized
from quantkernels._core.scales import new_scales, read_scaling
from quantkernels._core.sequences import keep_sequences


class _Options(TypedDict, total=False):
    block: Block
    scale: Tensor | float | None
    hadamard: bool
    mean: Tensor | None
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
    cu_seqlens: Tensor | None = None,
) -> Quantized | tuple[Quantized, Tensor]:
    """Quantises queries or keys after rotating them and taking their mean away.

    Args:
        x: [batch, tokens, heads, head size], or [tokens, heads, head size] with `cu_seqlens`
        dtype: e4m3, e4m3fnuz or int8
        block: One that `attention` takes, such as `(128, 1, 0)`. None is one scale for the tensor.
        scale: Given scales, instead of computed ones.
        hadamard: Spreads each row's outliers over its columns. The rotation is orthogonal, so
            `q @ k.T` is unchanged when both have it.
        remove_mean: Finds each sequence's mean over its tokens, after the rotation, and takes it
            away. It is for keys; pass the mean to `attention` as `k_mean`.
        mean: A given mean to take away instead: fp32 [batch or 1, 1, heads, head size].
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
    outputs = _quantize_heads(
        call,
        x,
        dtype,
        call.storage(dtype),
        [] if block is None else sizes,
        given,
        read_flag("quantize_heads: hadamard", hadamard),
        remove_mean,
        mean,
        starts,
    )
    scales = outputs[1] if given is None else given
    operand = keep_sequences(call.quantized(outputs[0], scales, sizes, dtype), starts)
    return (operand, call.result(outputs[-1])) if remove_mean else operand


@operator(
    "quantize_heads(Tensor x, str dtype, ScalarType storage, int[] block, Tensor? scale,"
    " bool hadamard, bool remove_mean, Tensor? mean, Tensor? cu_seqlens) -> Tensor[]"
)
def _quantize_heads(
    launch: Launch,
    x: Tensor,
    dtype: str,
    storage: torch.dtype,
    block: list[int],
    scale: Tensor | None,
    hadamard: bool,
    remove_mean: bool,
    mean: Tensor | None,
    cu_seqlens: Tensor | None,
) -> list[Tensor]:
    """Returns the codes, any computed scales, and any computed mean."""
    codes = new_like(x, storage)
    outputs = [codes]
    is_packed = cu_seqlens is not None
    if scale is None:
        restarts = None if block[:1] == [1] else cu_seqlens  # Scales per token have no spare rows.
        outputs.append(new_scales(codes, block, None, restarts, has_unused=is_packed))
    if is_packed:
        codes.zero_()  # The library does not write the tokens outside every sequence.
    if remove_mean:
        batch = x.shape[:1] if cu_seqlens is None else [torch.sym_max(cu_seqlens.numel() - 1, 0)]
        outputs.append(x.new_empty([*batch, 1, *x.shape[-2:]], dtype=torch.float32))
    launch(
        _native.quantize_heads,
        x,
        (codes, outputs[1] if scale is None else scale, block, dtype),
        hadamard,
        outputs[-1] if remove_mean else mean,
        cu_seqlens,
        scale is not None,
        mean is not None,
    )
    return outputs
