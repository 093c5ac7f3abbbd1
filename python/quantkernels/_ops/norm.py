"""Layer norm and RMS norm, with the steps that surround them in a transformer."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from torch import Tensor

from quantkernels._core.arguments import Block, DType
from quantkernels._ops.norm_forward import normalize

# A Tensor or a Quantized, alone or first in a tuple, as the options decide.
Result: TypeAlias = Any


def layer_norm(
    x: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    *,
    residual: Tensor | None = None,
    quantize_to: DType | None = None,
    block: Block = None,
    input_bias: Tensor | None = None,
    zero_centered_weight: bool = False,
    inplace: bool = False,
    dropout: float = 0.0,
    dropout_after: bool = False,
    dropout_mask: Tensor | None = None,
    dropout_seed: Tensor | int | None = None,
    dropout_offset: Tensor | int = 0,
    smoothing: Tensor | None = None,
    scale: Tensor | float | None = None,
    scale_strides: Sequence[int] | None = None,
    pow2: bool = False,
    max_value: float | None = None,
    amax_out: Tensor | None = None,
    accumulate_amax: bool = False,
    return_statistics: bool = False,
    hadamard: int | None = None,
) -> Result:
    """Normalises `z = dropout(x + input_bias) + residual` over its last axis, with autograd.

    Args:
        x: [..., width], in fp32, fp16, bf16 or fp64.
        weight: [width], in fp32 or x's type, as `bias`, `input_bias` and `smoothing` are.
        bias: Added after the weight.
        eps: Added to the variance.
        residual: Of x's shape and type. With it, z is returned too.
        quantize_to: e4m3, e5m2, e4m3fnuz, e5m2fnuz or int8, which makes the result a `Quantized`.
            Its gradient passes straight through `dequantize`, or arrives at its `proxy`.
        block: 0 for one scale per row, or 128 for one per 128 columns. None is per tensor, which
            takes a second pass over the input unless `scale` is given.
        input_bias: Added to x first.
        zero_centered_weight: Multiplies by `1 + weight`.
        inplace: Writes z over `residual`. Not with autograd.
        dropout: The probability of zeroing an element; the others are divided by `1 - dropout`.
        dropout_after: Applies the dropout to the result instead of to x.
        dropout_mask: Of x's shape and True where an element is kept, in place of a seed.
        dropout_seed: An int or one int64 on the device. By default PyTorch's generator draws it.
        dropout_offset: The same. Each value gives another mask from one seed.
        smoothing: Multiplies each column of the result, before any cast. It has no gradient.
        scale: fp32 scales to use as they are. The result shares their memory.
        scale_strides: The layout of the computed scales; row-major by default.
        pow2: Rounds each computed scale up to a power of two.
        max_value: What a block's amax is scaled to, by default the format's largest value.
        amax_out: One fp32 value that gets the result's largest magnitude, before any scale.
        accumulate_amax: Keeps the larger of that and the value already in `amax_out`.
        return_statistics: Also returns each row's `mean` and `rstd`, without gradients.
        hadamard: With `quantize_to`, rotates the result as `quantize` does. The scales, `amax_out`
            and the `proxy` are those of the rotated values; z and the statistics are not rotated.

    Returns:
        The result alone, or a tuple of it, then z, then the statistics.
    """
    return normalize(
        "layer_norm",
        (x, input_bias, residual, weight, bias),
        (eps, zero_centered_weight, inplace, return_statistics),
        (dropout, dropout_mask, dropout_seed, dropout_offset, dropout_after),
        (quantize_to, block, scale, scale_strides, pow2, max_value, hadamard),
        (smoothing, amax_out, accumulate_amax),
    )


def rms_norm(
    x: Tensor,
    weight: Tensor | None = None,
    eps: float = 1e-6,
    *,
    residual: Tensor | None = None,
    quantize_to: DType | None = None,
    block: Block = None,
    input_bias: Tensor | None = None,
    zero_centered_weight: bool = False,
    inplace: bool = False,
    dropout: float = 0.0,
    dropout_after: bool = False,
    dropout_mask: Tensor | None = None,
    dropout_seed: Tensor | int | None = None,
    dropout_offset: Tensor | int = 0,
    smoothing: Tensor | None = None,
    scale: Tensor | float | None = None,
    scale_strides: Sequence[int] | None = None,
    pow2: bool = False,
    max_value: float | None = None,
    amax_out: Tensor | None = None,
    accumulate_amax: bool = False,
    return_statistics: bool = False,
    hadamard: int | None = None,
) -> Result:
    """`layer_norm` without the mean and the bias. Its one statistic is `rstd`."""
    return normalize(
        "rms_norm",
        (x, input_bias, residual, weight, None),
        (eps, zero_centered_weight, inplace, return_statistics),
        (dropout, dropout_mask, dropout_seed, dropout_offset, dropout_after),
        (quantize_to, block, scale, scale_strides, pow2, max_value, hadamard),
        (smoothing, amax_out, accumulate_amax),
    )
