"""Delayed scaling: each step casts with a multiplier from earlier steps' amax history."""

import torch
from torch import Tensor

from quantkernels import _operators
from quantkernels._core.arguments import DType, read_flag, read_format
from quantkernels._core.call import Call
from quantkernels._core.operator import new_like
from quantkernels._core.scales import swapped
from quantkernels._formats import FORMATS


def quant_max(
    x: Tensor,
    multiplier: Tensor | float,
    dtype: DType,
    *,
    rounding: str | None = None,
    nan_to_zero: bool = False,
    amax_out: Tensor | None = None,
    accumulate_amax: bool = False,
    scale_out: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Returns `x * multiplier` cast to 8 bits, and `x.abs().max()`, from one pass.

    The cast saturates. The maximum is 0 for an empty `x`. It has no backward.

    Args:
        x: fp32, fp16 or bf16, with any strides.
        multiplier: One fp32 value, which is read on the device.
        dtype: e4m3, e5m2, e4m3fnuz, e5m2fnuz, hif8 or int8, by name or as a torch dtype.
        rounding: "nearest_even"; for hif8, "nearest_away" (its default) or "hybrid".
        nan_to_zero: Writes NaN as 0.
        amax_out: Gets the maximum, in place of a new fp32 scalar: one value of fp32 or x's type,
            such as `history[i, 0]`.
        accumulate_amax: Keeps the larger of the maximum and the value already in `amax_out`.
        scale_out: One fp32 value that gets `1 / multiplier`, the result's scale.
    """
    values, amax = _cast(
        x, multiplier, dtype, rounding, nan_to_zero, amax_out, accumulate_amax, scale_out, False
    )
    return values, amax


def quant_max_with_transpose(
    x: Tensor,
    multiplier: Tensor | float,
    dtype: DType,
    *,
    rounding: str | None = None,
    nan_to_zero: bool = False,
    amax_out: Tensor | None = None,
    accumulate_amax: bool = False,
    scale_out: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """`quant_max` that returns `(values, values.mT.contiguous(), amax)` from the same pass."""
    values, transposed, amax = _cast(
        x, multiplier, dtype, rounding, nan_to_zero, amax_out, accumulate_amax, scale_out, True
    )
    return values, transposed, amax


def update_multipliers(
    history: Tensor,
    multipliers: Tensor,
    dtype: DType,
    *,
    margin: int = 0,
    max_values: Tensor | None = None,
    scales_out: Tensor | None = None,
) -> None:
    """Ends a step for many tensors in one launch, changing `history` and `multipliers` in place.

    Each multiplier becomes `largest / max(history) / 2**margin`, over the finite entries,
    unless that maximum is zero. Then the history shifts by one, and its first entry becomes 0.

    Args:
        history: fp32 [tensors, length], where entry 0 is this step's amax.
        multipliers: fp32 [tensors]
        dtype: The 8-bit type whose largest value is `largest`.
        margin: -16 to 16.
        max_values: fp32 [tensors] that replace `largest`, as for tensors of different formats.
        scales_out: fp32 [tensors] that get `1 / multiplier`.
    """
    call = Call("update_multipliers")
    if not isinstance(margin, int) or not -(2**31) <= margin < 2**31:
        raise ValueError(f"update_multipliers: margin is {margin!r}; use an int from -16 to 16")
    _operators.update_multipliers(
        call,
        call.written("history", history),
        call.written("multipliers", multipliers),
        read_format("update_multipliers: dtype", dtype),
        margin,
        max_values,
        None if scales_out is None else call.written("scales_out", scales_out),
    )


def _cast(
    x: Tensor,
    multiplier: Tensor | float,
    dtype: DType,
    rounding: str | None,
    nan_to_zero: bool,
    amax_out: Tensor | None,
    accumulate_amax: bool,
    scale_out: Tensor | None,
    transposes: bool,
) -> list[Tensor]:
    call = Call("quant_max")
    x = call.tensor("x", x)
    dtype = read_format("quant_max: dtype", dtype)
    accumulate_amax = read_flag("quant_max: accumulate_amax", accumulate_amax)
    multiplier = call.factor("multiplier", multiplier)
    scale = None if scale_out is None else call.written("scale_out", scale_out)
    if amax_out is not None:
        amax = call.written("amax_out", amax_out)
    elif accumulate_amax:
        raise ValueError(
            "quant_max: accumulate_amax is set, but amax_out is missing; give it a tensor"
        )
    elif multiplier.ndim == 0:
        amax = torch.empty_like(multiplier)  # The quickest way to a scalar.
    else:
        amax = x.new_empty((), dtype=torch.float32)
    storage = call.storage(dtype)
    codes = new_like(x, storage)
    copy = x.new_empty(swapped(x.shape), dtype=storage) if transposes else None
    _operators.quant_max(
        call,
        x,
        multiplier,
        (codes, dtype),
        amax,
        scale,
        (copy, dtype),
        accumulate_amax,
        rounding,
        nan_to_zero,
    )
    results = [codes] if copy is None else [codes, copy]
    if call.sources or not call.is_direct:
        results = [call.result(values.view(FORMATS[dtype])) for values in results]
    results.append(call.result(amax) if amax_out is None else amax)
    return results
