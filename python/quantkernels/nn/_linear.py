"""A linear layer whose weight is held in 8 bits."""

import math
from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor

from quantkernels._core.arguments import REAL_TYPES, DType, read_format
from quantkernels._core.quantized import Quantized, assemble, require_tensor
from quantkernels._ops.gemm import gemm
from quantkernels._ops.quantize import dequantize, quantize
from quantkernels.nn._read_only import read_only, refuse_write
from quantkernels.nn._scale_modes import SCALE_MODES, activation_scaling, read_scale_mode


class Linear(torch.nn.Module):
    """`x @ weight.T + bias`, with the weight held in 8 bits and x quantised on each call.

    The result has the type that the weight had, or the one that `.to()` has given the module since.
    Under autocast it has autocast's. There is no backward.

    Args:
        weight: [out features, in features], in fp32, fp16 or bf16.
        bias: [out features]
        dtype: The 8-bit type of both operands, such as e4m3 or int8.
        scale_mode: The weight has one scale per "tensor", "row" or "block" of 128 x 128. x has one
            per row, or with "block" per 1 x 128.
    """

    weight_values: Tensor
    weight_scales: Tensor
    bias: Tensor | None
    _like_output: Tensor

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor | None = None,
        *,
        dtype: DType = "e4m3",
        scale_mode: str = "row",
    ) -> None:
        super().__init__()
        self.format = read_format("Linear: dtype", dtype)
        self.scale_mode = read_scale_mode("Linear: scale_mode", scale_mode)
        require_tensor("Linear", "weight", weight)
        if weight.dim() != 2 or weight.dtype not in REAL_TYPES.values():
            raise ValueError(
                f"Linear: weight is {weight.dtype} of shape {list(weight.shape)}; use "
                "[out features, in features] in fp32, fp16 or bf16"
            )
        self.out_features, self.in_features = weight.shape
        if bias is not None:
            require_tensor("Linear", "bias", bias)
            if bias.shape != (self.out_features,):
                raise ValueError(
                    f"Linear: bias has shape {list(bias.shape)}, but weight has shape "
                    f"{list(weight.shape)}; use [{self.out_features}]"
                )
            bias = bias.detach().to(weight.dtype, copy=True)
        operand = quantize(weight.detach(), self.format, block=SCALE_MODES[self.scale_mode].weight)
        self.register_buffer("weight_values", operand.values)
        self.register_buffer("weight_scales", operand.scales)
        self.register_buffer("bias", bias)
        self.register_buffer("_like_output", weight.new_empty(0), persistent=False)
        torch.nn.Module.register_load_state_dict_pre_hook(self, _refuse_other_recipes)

    @property
    def quantized_weight(self) -> Quantized:
        """The stored 8-bit weight."""
        block = SCALE_MODES[self.scale_mode].weight
        return assemble(self.weight_values, self.weight_scales, block, self.format)

    @property
    def weight(self) -> Tensor:
        """A dequantised copy, for code that reads a linear layer's weight. Writing to it raises."""
        return read_only(dequantize(self.quantized_weight, self._like_output.dtype))

    def __setattr__(self, name: str, value: Any) -> None:  # noqa: ANN401
        if name == "weight":
            refuse_write()
        super().__setattr__(name, value)

    def forward(self, x: Tensor | Quantized) -> Tensor:
        """x is [..., in features]. A `Quantized` has scales per tensor, or within each row."""
        if not isinstance(x, Quantized):
            require_tensor("Linear", "x", x)
        if x.shape[-1:] != (self.in_features,):
            raise ValueError(f"Linear: x has shape {list(x.shape)}; use [..., {self.in_features}]")
        if not isinstance(x, Quantized):
            x = quantize(x, self.format, **activation_scaling(x, self.scale_mode))
        dtype, bias = self._like_output.dtype, self.bias
        if x.device.type != "meta" and torch.is_autocast_enabled(x.device.type):
            dtype = torch.get_autocast_dtype(x.device.type)
            bias = None if bias is None else bias.float()
        out = gemm(_as_matrix(x), self.quantized_weight, bias=bias, out_dtype=dtype)
        return out.view(*x.shape[:-1], self.out_features)

    def extra_repr(self) -> str:
        return (
            f"in_features={self.in_features}, out_features={self.out_features}, "
            f"bias={self.bias is not None}, dtype={self.format}, scale_mode={self.scale_mode}"
        )

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """`.to(dtype)` and its like convert every buffer, but the weight may only change device."""

        def convert(buffer: Tensor) -> Tensor:
            if buffer is self.weight_values or buffer is self.weight_scales:
                trial = fn(buffer.new_empty(0))
                if trial.dtype != buffer.dtype:
                    return buffer.to(trial.device)
            return fn(buffer)

        torch.nn.Module._apply(self, convert, recurse)
        return self


def _refuse_other_recipes(linear: Linear, state: dict[str, Any], prefix: str, *rest: Any) -> None:  # noqa: ANN401
    """Loading would cast another format's values, or take them without their scales."""
    *_, errors = rest
    held = {prefix + name: linear.get_buffer(name) for name in ("weight_values", "weight_scales")}
    for key, buffer in held.items():
        saved = state.get(key, buffer)
        if isinstance(saved, Tensor) and (saved.dtype, saved.shape) != (buffer.dtype, buffer.shape):
            errors.append(
                f"{key} is {saved.dtype} of shape {list(saved.shape)}, but the module holds "
                f"{buffer.dtype} of shape {list(buffer.shape)}; quantise with the dtype and "
                "scale_mode that were saved, and do not convert the state_dict"
            )
            state.update(held)
            return


def _as_matrix(x: Quantized) -> Quantized:
    *leading, along_row = x.block
    if x.cu_seqlens is None and len(leading) == 1:
        return x
    is_per_row = all(size == 1 for size in leading)
    if x.cu_seqlens is not None or (any(leading) and not is_per_row):
        raise ValueError(f"Linear: x is {x}; use scales per tensor, or within each row")
    rows = math.prod(x.shape[:-1])
    return assemble(
        x.values.reshape(rows, x.shape[-1]),
        x.scales.reshape(rows if is_per_row else 1, x.scales.shape[-1]),
        (1 if is_per_row else 0, along_row),
        x.dtype,
    )
