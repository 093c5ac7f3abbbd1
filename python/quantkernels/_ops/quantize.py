"""Conversion between real tensors and Quantized ones."""

from collections.abc import Sequence

import torch
from torch import Tensor

from quantkernels import _native
from quantkernels._core.arguments import (
    Block,
    DType,
    read_flag,
    read_format,
    read_positive,
    read_real_type,
    read_word,
)
from quantkernels._core.call import Call
from quantkernels._core.gradients import straight_through
from quantkernels._core.operator import Launch, as_int32, new_like, operator
from quantkernels._core.quantized import Operand, Quantized
from quantkernels._core.scales import new_scales, read_scaling, swapped
from quantkernels._core.sequences import keep_sequences


def quantize(
    x: Tensor,
    dtype: DType,
    *,
    block: Block = None,
    scale: Tensor | float | None = None,
    scale_strides: Sequence[int] | None = None,
    rounding: str | None = None,
    nan_to_zero: bool = False,
    pow2: bool = False,
    max_value: float | None = None,
    activation: str | None = None,
    up: Tensor | None = None,
    cu_seqlens: Tensor | None = None,
) -> Quantized:
    """Casts to 8 bits, with `scale = amax / max_value` for each block. It has no backward.

    The cast saturates. A block of zeros has scale 1, and one with NaN or infinity has scale NaN.

    Args:
        x: fp32, fp16 or bf16, with any strides.
        dtype: e4m3, e5m2, e4m3fnuz, e5m2fnuz, hif8 or int8, by name or as a torch dtype.
        block: Values per scale along each axis, where 0 spans the axis: `(1, 0)` is per row. None
            is per tensor, and leading axes that it leaves out get 1.
        scale: fp32 scales to use as they are. The result shares their memory.
        scale_strides: The layout of the computed scales; row-major by default.
        rounding: "nearest_even"; for hif8, "nearest_away" (its default) or "hybrid".
        nan_to_zero: Writes NaN as 0.
        pow2: Rounds each computed scale up to a power of two.
        max_value: What a block's largest magnitude becomes: by default the format's largest
            value, or 15 for hif8.
        activation: "silu", "gelu" or "gelu_tanh", applied to `x` in fp32 first.
        up: Multiplies the activation's result. It has the shape and type of `x`.
        cu_seqlens: int32 or int64 [sequences + 1], where each sequence starts along axis 0. Blocks
            restart there, and the scales have `tokens // block[0] + sequences` rows, or one per
            sequence if `block[0]` is 0. Values in no sequence are 0. The result keeps a copy.
    """
    call = Call("quantize")
    x = call.tensor("x", x)
    dtype = read_format("quantize: dtype", dtype)
    sizes, given, strides = read_scaling(call, "", x, block, scale, scale_strides)
    cast = _read_cast(rounding, nan_to_zero, pow2, max_value, activation)
    up, starts = call.optional("up", up), call.optional("cu_seqlens", cu_seqlens)
    blocks = [] if block is None else sizes  # In a packed batch, zeros would mean per sequence.
    outputs = _quantize(
        call,
        x,
        dtype,
        call.storage(dtype),
        blocks,
        given,
        strides,
        None,
        None,
        None,
        up,
        starts,
        *cast,
    )
    operand = call.quantized(outputs[0], outputs[1] if given is None else given, sizes, dtype)
    return keep_sequences(operand, starts)


def quantize_with_transpose(
    x: Tensor,
    dtype: DType,
    *,
    block: Block = None,
    scale: Tensor | float | None = None,
    scale_strides: Sequence[int] | None = None,
    transposed_block: Block = None,
    transposed_scale: Tensor | float | None = None,
    transposed_scale_strides: Sequence[int] | None = None,
    rounding: str | None = None,
    nan_to_zero: bool = False,
    pow2: bool = False,
    max_value: float | None = None,
    activation: str | None = None,
    up: Tensor | None = None,
) -> tuple[Quantized, Quantized]:
    """Quantises `x` and `x.mT` from one read of `x`. The arguments are those of `quantize`.

    The `transposed_` ones describe the second result, in its own axes. Its block is `block` unless
    given, so `block=(1, 128)` gives the row-wise and the column-wise copy. Where both blocks cover
    the same values, as per tensor or 128 x 128 do, the second's scales are by default a view of
    the first's.
    """
    call = Call("quantize")
    x = call.tensor("x", x)
    dtype = read_format("quantize: dtype", dtype)
    first = read_scaling(call, "", x, block, scale, scale_strides)
    if transposed_block is None:
        transposed_block = block
    second = read_scaling(
        call, "transposed_", x, transposed_block, transposed_scale, transposed_scale_strides
    )
    cast = _read_cast(rounding, nan_to_zero, pow2, max_value, activation)
    up = call.optional("up", up)
    outputs = _quantize(
        call,
        x,
        dtype,
        call.storage(dtype),
        first[0],
        first[1],
        first[2],
        second[0],
        second[1],
        second[2],
        up,
        None,
        *cast,
    )
    scales, rest = (outputs[1], outputs[2:]) if first[1] is None else (first[1], outputs[1:])
    copy_scales = rest[1] if len(rest) > 1 else second[1]
    if copy_scales is None:
        copy_scales = scales.mT
    return (
        call.quantized(outputs[0], scales, first[0], dtype),
        call.quantized(rest[0], copy_scales, second[0], dtype),
    )


def dequantize(q: Operand, dtype: DType = torch.float32) -> Tensor:
    """Returns `values * scales` as fp32, fp16 or bf16.

    A plain 8-bit tensor has the scale 1. The gradient passes straight to `q.proxy`, and without
    one there is no backward.
    """
    call = Call("dequantize")
    parts = call.operand("q", q, packed=True)
    cu_seqlens = call.optional("q.cu_seqlens", q.cu_seqlens) if isinstance(q, Quantized) else None
    outputs = _dequantize(call, *parts, cu_seqlens, read_real_type("dequantize: dtype", dtype))
    if isinstance(q, Quantized) and q.proxy is not None:
        return straight_through(outputs[0], q.proxy)
    return call.result(outputs[0])


def _read_cast(
    rounding: object, nan_to_zero: object, pow2: object, max_value: object, activation: object
) -> tuple[str | None, bool, bool, float, str | None]:
    if rounding is max_value is activation is None and nan_to_zero is pow2 is False:
        return None, False, False, 0.0, None
    return (
        read_word("quantize: rounding", rounding),
        read_flag("quantize: nan_to_zero", nan_to_zero),
        read_flag("quantize: pow2", pow2),
        0.0 if max_value is None else read_positive("quantize: max_value", max_value),
        read_word("quantize: activation", activation),
    )


def _shares_scales(
    block: list[int], transposed_block: list[int], scale: Tensor | None, strides: list[int] | None
) -> bool:
    return scale is None and strides is None and transposed_block == swapped(block)


def _new_tokens(like: Tensor, dtype: torch.dtype, cu_seqlens: Tensor | None) -> Tensor:
    """The library does not write the tokens outside every sequence."""
    out = new_like(like, dtype)
    return out if cu_seqlens is None else out.zero_()


@operator(
    "quantize(Tensor x, str dtype, ScalarType storage,"
    " int[] block, Tensor? scale, SymInt[]? scale_strides,"
    " int[]? transposed_block, Tensor? transposed_scale, SymInt[]? transposed_scale_strides,"
    " Tensor? up, Tensor? cu_seqlens, str? rounding, bool nan_to_zero, bool pow2,"
    " float max_value, str? activation) -> Tensor[]"
)
def _quantize(
    launch: Launch,
    x: Tensor,
    dtype: str,
    storage: torch.dtype,
    block: list[int],
    scale: Tensor | None,
    scale_strides: list[int] | None,
    transposed_block: list[int] | None,
    transposed_scale: Tensor | None,
    transposed_scale_strides: list[int] | None,
    up: Tensor | None,
    cu_seqlens: Tensor | None,
    rounding: str | None,
    nan_to_zero: bool,
    pow2: bool,
    max_value: float,
    activation: str | None,
) -> list[Tensor]:
    """Returns the codes and any computed scales, then the same for the transposed copy."""
    is_given = scale is not None
    codes = _new_tokens(x, storage, cu_seqlens)
    outputs = [codes]
    if scale is None:
        scale = new_scales(codes, block, scale_strides, cu_seqlens)
        outputs.append(scale)

    copy = None
    if transposed_block is not None:
        copy = x.new_empty(swapped(x.shape), dtype=storage)
        outputs.append(copy)
        if _shares_scales(block, transposed_block, transposed_scale, transposed_scale_strides):
            transposed_block = None
        elif is_given != (transposed_scale is not None):
            raise ValueError("quantize: give both scale and transposed_scale, or neither")
        elif not is_given:
            transposed_scale = new_scales(copy, transposed_block, transposed_scale_strides)
            outputs.append(transposed_scale)
    launch(
        _native.quantize,
        x,
        (codes, scale, block, dtype),
        (copy, transposed_scale, transposed_block, dtype),
        is_given,
        rounding,
        nan_to_zero,
        pow2,
        max_value,
        activation,
        up,
        as_int32(cu_seqlens),
    )
    return outputs


@operator(
    "dequantize(Tensor values, Tensor? scales, int[]? block, str? dtype, Tensor? cu_seqlens,"
    " ScalarType out_dtype) -> Tensor[]"
)
def _dequantize(
    launch: Launch,
    values: Tensor,
    scales: Tensor | None,
    block: list[int] | None,
    dtype: str | None,
    cu_seqlens: Tensor | None,
    out_dtype: torch.dtype,
) -> list[Tensor]:
    out = _new_tokens(values, out_dtype, cu_seqlens)
    is_packed_per_token = cu_seqlens is not None and block and block[0] == 1
    if is_packed_per_token and scales is not None and scales.shape[:1] == values.shape[:1]:
        cu_seqlens = None  # quantize_heads leaves no spare rows between the sequences' scales.
    launch(_native.dequantize, (values, scales, block, dtype), out, as_int32(cu_seqlens))
    return [out]
