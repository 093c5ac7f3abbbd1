"""What layer_norm and rms_norm do with their arguments."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor

from quantkernels import _operators
from quantkernels._core.arguments import (
    Block,
    DType,
    read_flag,
    read_format,
    read_int,
    read_number,
    read_positive,
)
from quantkernels._core.call import Call, OutputParts
from quantkernels._core.gradients import apply, without_backward
from quantkernels._core.operator import new_like
from quantkernels._core.quantized import Quantized, assemble
from quantkernels._core.scales import new_scales, read_scaling
from quantkernels._formats import FORMATS
from quantkernels._ops.dropout import read_dropout
from quantkernels._ops.norm_backward import Differentiable, Settings
from quantkernels._ops.quantize import quantize

# x, input_bias, residual, weight and bias, which are what has a gradient.
_Inputs: TypeAlias = tuple[Tensor, Tensor | None, Tensor | None, Tensor | None, Tensor | None]
# quantize_to, block, scale, scale_strides, pow2, max_value and hadamard
_Cast: TypeAlias = tuple[
    DType | None, Block, Tensor | float | None, Sequence[int] | None, bool, float | None, int | None
]
_CAST_OPTIONS = ("block", "scale", "scale_strides", "pow2", "max_value", "hadamard")


class _Output:
    """The result's tensors, and how it is quantised, if it is."""

    def __init__(self, call: Call, x: Tensor, cast: _Cast) -> None:
        name = call.operation
        dtype, block, scale, strides, pow2, max_value, hadamard = cast
        self.dtype = None if dtype is None else read_format(f"{name}: quantize_to", dtype)
        self.pow2 = read_flag(f"{name}: pow2", pow2)
        self.max_value = (
            None if max_value is None else read_positive(f"{name}: max_value", max_value)
        )
        self.hadamard = None if hadamard is None else read_int(f"{name}: hadamard", hadamard)
        self.block: list[int] | None = None
        self.scales: Tensor | None = None
        self.is_given = scale is not None
        if self.dtype is None:
            for option, value in zip(_CAST_OPTIONS, cast[1:], strict=True):
                if value is not None and value is not False:
                    raise ValueError(f"{name}: {option} is set, but quantize_to is not; give both")
            self.values = new_like(x, x.dtype)
            return
        _refuse_gradient(name, "scale", scale)
        self.block, given, strides = read_scaling(call, "", x, block, scale, strides)
        self.values = new_like(x, call.storage(self.dtype))
        if given is None:
            # A scale that spans a leading axis of no rows is never written.
            has_unused = 0 in self.block[:-1] and any(self.block)
            self.scales = new_scales(x, self.block, strides, has_unused=has_unused)
        else:
            self.scales = given

    def needs_whole_amax(self) -> bool:
        """Whether the scale depends on rows that a single pass has not yet seen."""
        block = self.block
        return block is not None and not self.is_given and len(block) > 1 and not any(block)

    def scale_for(self, amax: Tensor) -> None:
        assert self.dtype is not None and self.scales is not None
        scale = quantize(amax, self.dtype, pow2=self.pow2, max_value=self.max_value).scales
        self.scales = scale.view(self.scales.shape)
        self.is_given, self.pow2, self.max_value = True, False, None

    def parts(self) -> OutputParts:
        given, new = (self.scales, None) if self.is_given else (None, self.scales)
        return self.values, given, new, self.block, self.dtype

    def quantized(self, proxy: Tensor | None) -> Quantized:
        assert self.dtype is not None and self.scales is not None and self.block is not None
        values, scales = self.values, self.scales
        if values.dtype is not FORMATS[self.dtype]:
            values = values.view(FORMATS[self.dtype])
        if proxy is not None:
            values = without_backward("Quantized.values, unlike its proxy,", values, [proxy])
            scales = without_backward("Quantized.scales, unlike its proxy,", scales, [proxy])
        return assemble(values, scales, tuple(self.block), self.dtype, None, proxy, self.hadamard)


def normalize(
    name: str,
    inputs: _Inputs,
    options: tuple[float, bool, bool, bool],
    dropping: tuple[float, Tensor | None, Tensor | int | None, Tensor | int, bool],
    cast: _Cast,
    measuring: tuple[Tensor | None, Tensor | None, bool],
) -> object:
    call = Call(name)
    is_rms = name == "rms_norm"
    x = call.tensor("x", inputs[0])
    input_bias, residual = (
        call.optional("input_bias", inputs[1]),
        call.optional("residual", inputs[2]),
    )
    weight, bias = call.optional("weight", inputs[3]), call.optional("bias", inputs[4])
    _refuse_gradient(name, "smoothing", measuring[0])
    smoothing = call.optional("smoothing", measuring[0])
    amax = None if measuring[1] is None else call.written("amax_out", measuring[1])
    eps = read_number(f"{name}: eps", options[0])
    is_zero_centered = read_flag(f"{name}: zero_centered_weight", options[1])
    is_in_place = read_flag(f"{name}: inplace", options[2])
    returns_statistics = read_flag(f"{name}: return_statistics", options[3])
    dropout = read_dropout(call, dropping[0], dropping[1], dropping[2], dropping[3])
    is_after = read_flag(f"{name}: dropout_after", dropping[4])
    drops_input = not is_after and (dropout[0] > 0 or dropout[1] is not None)
    output = _Output(call, x, cast)

    has_gradient = len(call.sources) > 0
    total = None
    if is_in_place:
        if inputs[2] is None:
            raise ValueError(f"{name}: inplace is set, but residual is missing; give it a tensor")
        call.require_no_gradient("inplace is set")
        total = call.written("residual", inputs[2])
    elif residual is not None or (has_gradient and (input_bias is not None or drops_input)):
        total = new_like(x, x.dtype)
    mean = rstd = None
    if has_gradient or returns_statistics:
        rstd = x.new_empty(
            x.shape[:-1], dtype=x.dtype if x.dtype is torch.float64 else torch.float32
        )
        mean = None if is_rms else torch.empty_like(rstd)

    shared: dict[str, Any] = {
        "kind": "rms" if is_rms else "layer",
        "x": x,
        "input_bias": input_bias,
        "weight": weight,
        "bias": bias,
        "smoothing": smoothing,
        "eps": eps,
        "zero_centered_weight": is_zero_centered,
        "dropout": dropout,
        "dropout_after": is_after,
        "hadamard": output.hadamard,
    }
    if output.needs_whole_amax():
        whole = x.new_empty((), dtype=torch.float32)
        # Only the amax is kept, but int8 codes need some scale.
        unit = whole.new_ones(()) if output.dtype == "int8" else None
        _operators.norm(
            call,
            **shared,
            residual=residual,
            output=(output.values, unit, None, None, output.dtype),
            sum=None,
            mean=None,
            rstd=None,
            amax_out=whole,
            scales_given=unit is not None,
            pow2=False,
            max_value=None,
            accumulate_amax=False,
            in_place=False,
        )
        output.scale_for(whole)
    _operators.norm(
        call,
        **shared,
        residual=None if is_in_place else residual,
        output=output.parts(),
        sum=total,
        mean=mean,
        rstd=rstd,
        amax_out=amax,
        scales_given=output.is_given,
        pow2=output.pow2,
        max_value=output.max_value,
        accumulate_amax=measuring[2],
        in_place=is_in_place,
    )

    y = output.values
    if has_gradient:
        probability, mask, seed, offset, *counters = dropout
        settings = Settings(
            is_zero_centered, is_after, drops_input, probability, seed, offset, output.hadamard
        )
        real = y if output.dtype is None else x.new_zeros(()).expand(x.shape)
        # torch.compile refuses a Function that gets one tensor twice, as in norm(x, residual=x).
        distinct = [one if one is None or call.is_direct else one.view_as(one) for one in inputs]
        joined = apply(
            Differentiable, *distinct, settings, real, total, smoothing, mean, rstd, mask, *counters
        )
        y, total = joined[0], joined[-1]
    result = y if output.dtype is None else output.quantized(y if has_gradient else None)
    extras = [total] if residual is not None else []
    if returns_statistics:
        extras += [rstd] if is_rms else [mean, rstd]
    return (result, *extras) if extras else result


def _refuse_gradient(operation: str, name: str, constant: object) -> None:
    if isinstance(constant, Tensor) and constant.requires_grad and torch.is_grad_enabled():
        raise NotImplementedError(f"{operation}: {name} requires grad, but has none; detach it")
