"""Conversion between real tensors and Quantized ones."""

from collections.abc import Sequence

import torch
from torch import Tensor

from quantkernels import _operators
from quantkernels._core.arguments import (
    Block,
    DType,
    read_format,
    read_real_type,
)
from quantkernels._core.call import NO_EXTENSION, NO_OUTPUT, Call, OutputParts
from quantkernels._core.gradients import straight_through
from quantkernels._core.operator import as_int32, new_like, new_output
from quantkernels._core.quantized import Operand, Quantized
from quantkernels._core.recipes import GroupwiseOutput, read_recipe, read_scale_type
from quantkernels._core.scales import Scaling, new_scales, read_scaling, swapped
from quantkernels._core.sequences import keep_sequences
from quantkernels._formats import FOUR_BIT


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
    hadamard: int | None = None,
    asymmetric: bool = False,
    zero_points: Tensor | None = None,
    scale_dtype: DType | None = None,
    scale_rounding: str | None = None,
    tensor_scale: Tensor | float | bool | None = None,
) -> Quantized:
    """Casts to 8 or 4 bits, with `scale = amax / max_value` for each block. It has no backward.

    The cast saturates. A block of zeros has scale 1, and one with NaN or infinity has scale NaN.

    A result is groupwise if it has 4 bits, scales that are not fp32, zero points or a tensor scale.
    Its computed scales then lie within a row, a block of zeros has the least scale of its type, and
    the arguments from `nan_to_zero` to `hadamard` are refused.

    Args:
        x: fp32, fp16 or bf16, with any strides.
        dtype: e4m3, e5m2, e4m3fnuz, e5m2fnuz, hif8, int8, int4 or e2m1, by name or as a torch
            dtype. Or "mxfp4", "mxfp8" or "nvfp4", which also set the block and the scales' type.
        block: Values per scale along each axis, or 0 for all, so `(1, 0)` is per row. None
            is per tensor, and leading axes that it leaves out get 1.
        scale: Scales to use as they are. The result shares their memory.
        scale_strides: The layout of the computed scales; row-major by default.
        rounding: "nearest_even"; for hif8, "nearest_away" (its default) or "hybrid".
        nan_to_zero: Writes NaN as 0.
        pow2: Rounds each computed scale up to a power of two.
        max_value: The value that a block's amax is scaled to: by default the format's largest
            value, or 15 for hif8.
        activation: "silu", "gelu" or "gelu_tanh", applied to `x` in fp32 first.
        up: Multiplies the activation's result. It has the shape and type of `x`.
        cu_seqlens: int32 or int64 [sequences + 1], varlen sequences' starts along axis 0. Blocks
            restart there, and the scales have `tokens // block[0] + sequences` rows, or one per
            sequence if `block[0]` is 0. Values in no sequence are 0. The result keeps a copy.
        hadamard: 32, 64 or 128. Rotates each so many values of the last axis, after the activation,
            which spreads their outliers. The result holds the rotated values, and a `gemm` of two
            operands that were rotated alike is that of the originals.
        asymmetric: Computes zero points too, for int4 and int8.
        zero_points: int8, to use with `scale`, and in its shape.
        scale_dtype: Of computed scales: fp32, fp16, bf16, e4m3 or e8m0.
        scale_rounding: For e8m0 scales: "up", the default, which never clips, or OCP's "floor".
        tensor_scale: A second, fp32 scale, to use as it is: one, or one for each matrix. True
            computes one for each matrix, which is the default for "nvfp4".
    """
    call = Call("quantize")
    x = call.tensor("x", x)
    recipe = read_recipe(dtype, block, x.ndim)
    dtype = recipe.dtype
    scaling = sizes, given, strides = read_scaling(call, "", x, recipe.block, scale, scale_strides)
    starts = call.optional("cu_seqlens", cu_seqlens)
    groupwise = None
    if (
        dtype in FOUR_BIT
        or asymmetric is not False
        or zero_points is not None
        or (tensor_scale is not None and tensor_scale is not False)
        or read_scale_type(scale_dtype, given, recipe.scale_type) is not torch.float32
    ):
        groupwise = GroupwiseOutput(
            call, x, recipe, scaling, scale_dtype, asymmetric, zero_points, tensor_scale
        )
        output = groupwise.parts()
    else:
        # In a varlen batch, zeros would mean per sequence.
        blocks = [] if recipe.block is None else sizes
        codes = _new_tokens(x, call.storage(dtype), starts)
        scales, plain = _output(codes, (blocks, given, strides), dtype, starts)
        output = (*plain, *NO_EXTENSION)
    _operators.quantize(
        call,
        x,
        output,
        given is not None,
        rounding,
        nan_to_zero,
        pow2,
        max_value,
        activation,
        up,
        NO_OUTPUT,
        as_int32(starts),
        hadamard,
        "up" if scale_rounding is None else scale_rounding,
        groupwise is not None and groupwise.tensor_scale_given,
    )
    if groupwise is not None:
        return groupwise.result()
    operand = call.quantized(codes, scales, sizes, dtype, hadamard)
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
    hadamard: int | None = None,
) -> tuple[Quantized, Quantized]:
    """Quantises `x` and `x.mT` from one read of `x`. The arguments are those of `quantize`.

    The `transposed_` ones describe the second result, in its own axes. Its block is `block` unless
    given, so `block=(1, 128)` gives the row-wise and the column-wise copy. Where both blocks cover
    the same values, as per tensor or 128 x 128 do, the second's scales are by default a view of
    the first's. With `hadamard` the second is the transpose of the rotated `x`, so its own last
    axis is not rotated.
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
    codes = new_like(x, call.storage(dtype))
    copy = codes.new_empty(swapped(x.shape))
    scales, output = _output(codes, first, dtype)
    scales_given = first[1] is not None
    transposed: OutputParts
    if second[1] is None and second[2] is None and second[0] == swapped(first[0]):
        copy_scales, transposed = None, (copy, None, None, None, dtype)
    elif scales_given != (second[1] is not None):
        raise ValueError("quantize: give both scale and transposed_scale, or neither")
    else:
        copy_scales, transposed = _output(copy, second, dtype)
    _operators.quantize(
        call,
        x,
        (*output, *NO_EXTENSION),
        scales_given,
        rounding,
        nan_to_zero,
        pow2,
        max_value,
        activation,
        up,
        transposed,
        None,
        hadamard,
        "up",
        False,
    )
    return (
        call.quantized(codes, scales, first[0], dtype, hadamard),
        call.quantized(copy, scales.mT if copy_scales is None else copy_scales, second[0], dtype),
    )


def dequantize(q: Operand, dtype: DType = torch.float32) -> Tensor:
    """Returns `(values - zero_points) * scales * tensor_scale` as fp32, fp16 or bf16.

    A plain 8-bit tensor has the scale 1, and rotated values stay rotated. The gradient passes
    straight to `q.proxy`, and without one there is no backward.
    """
    call = Call("dequantize")
    parts = call.extended_operand("q", q, packed=True)
    cu_seqlens = call.optional("q.cu_seqlens", q.cu_seqlens) if isinstance(q, Quantized) else None
    values, scales, block = parts[:3]
    dtype = read_real_type("dequantize: dtype", dtype)
    if isinstance(q, Quantized) and q.dtype in FOUR_BIT:
        out = values.new_empty(q.shape, dtype=dtype)
    else:
        out = _new_tokens(values, dtype, cu_seqlens)
    is_packed_per_token = cu_seqlens is not None and block and block[0] == 1
    if is_packed_per_token and scales is not None and scales.shape[:1] == values.shape[:1]:
        cu_seqlens = None  # quantize_heads leaves no spare rows between the sequences' scales.
    _operators.dequantize(call, parts, out, as_int32(cu_seqlens))
    if isinstance(q, Quantized) and q.proxy is not None:
        return straight_through(out, q.proxy)
    return call.result(out)


def _new_tokens(like: Tensor, dtype: torch.dtype, cu_seqlens: Tensor | None) -> Tensor:
    """The library does not write the tokens outside every sequence."""
    return (
        new_like(like, dtype) if cu_seqlens is None else new_output(like, like.shape, dtype, True)
    )


def _output(
    codes: Tensor, scaling: Scaling, dtype: str, cu_seqlens: Tensor | None = None
) -> tuple[Tensor, OutputParts]:
    """The given scales or new ones, and the operand that has them."""
    block, given, strides = scaling
    if given is not None:
        return given, (codes, given, None, block, dtype)
    scales = new_scales(codes, block, strides, cu_seqlens)
    return scales, (codes, None, scales, block, dtype)
