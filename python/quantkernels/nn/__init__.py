"""Modules for inference in 8 bits: a linear layer, and norms that can quantise its input."""

import math
from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor

from quantkernels._core.arguments import REAL_TYPES, DType, read_format
from quantkernels._core.quantized import Quantized, assemble, require_tensor
from quantkernels._ops.gemm import gemm
from quantkernels._ops.norm import layer_norm, rms_norm
from quantkernels._ops.quantize import dequantize, quantize
from quantkernels.nn._scale_modes import SCALE_MODES, read_scale_mode

__all__ = ["LayerNorm", "Linear", "RMSNorm"]


class Linear(torch.nn.Module):
    """`x @ weight.T + bias`, with the weight held in 8 bits and x quantised on each call.

    The result has the type that the weight had, or the one that `.to()` has given the module since.
    It has no backward.

    Args:
        weight: [out features, in features], in fp32, fp16 or bf16.
        bias: [out features]
        dtype: The 8-bit type of both operands, such as e4m3 or int8.
        scale_mode: One scale per "tensor"; per "row" of x and of the weight; or per "block", which
            is 1 x 128 of x and 128 x 128 of the weight.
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

    @property
    def quantized_weight(self) -> Quantized:
        """The weight as it is held."""
        block = SCALE_MODES[self.scale_mode].weight or (0, 0)
        return assemble(self.weight_values, self.weight_scales, block, self.format)

    @property
    def weight(self) -> Tensor:
        """A dequantised copy, for code that reads a linear layer's weight."""
        return dequantize(self.quantized_weight, self._like_output.dtype)

    def forward(self, x: Tensor | Quantized) -> Tensor:
        """x is [..., in features]. A `Quantized` has scales per tensor, or within each row."""
        if not isinstance(x, Quantized):
            require_tensor("Linear", "x", x)
        if x.shape[-1:] != (self.in_features,):
            raise ValueError(f"Linear: x has shape {list(x.shape)}; use [..., {self.in_features}]")
        if not isinstance(x, Quantized):
            x = quantize(x, self.format, **_activation_scaling(x, self.scale_mode))
        out = gemm(
            _as_matrix(x), self.quantized_weight, bias=self.bias, out_dtype=self._like_output.dtype
        )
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

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:  # noqa: ANN401
        """Loading would cast another format's values, which overflow this one."""
        *_, errors = args
        for name in ("weight_values", "weight_scales"):
            saved, held = state_dict.get(prefix + name), self.get_buffer(name)
            if isinstance(saved, Tensor) and saved.dtype != held.dtype:
                errors.append(
                    f"{prefix}{name} is {saved.dtype}, but the module holds {held.dtype}; quantise "
                    "to the dtype that was saved, and do not convert the state_dict"
                )
                return
        super()._load_from_state_dict(state_dict, prefix, *args)


class _Norm(torch.nn.Module):
    def __init__(
        self,
        weight: Tensor,
        eps: float,
        zero_centered_weight: bool,
        quantize_to: DType | None,
        scale_mode: str,
    ) -> None:
        super().__init__()
        name = type(self).__name__
        self.weight = _as_parameter(name, "weight", weight)
        self.eps = eps
        self.zero_centered_weight = zero_centered_weight
        self.quantize_to = (
            None if quantize_to is None else read_format(f"{name}: quantize_to", quantize_to)
        )
        self.scale_mode = read_scale_mode(f"{name}: scale_mode", scale_mode)

    def extra_repr(self) -> str:
        text = f"{len(self.weight)}, eps={self.eps}"
        if self.zero_centered_weight:
            text += ", zero_centered_weight=True"
        if self.quantize_to is not None:
            text += f", quantize_to={self.quantize_to}, scale_mode={self.scale_mode}"
        return text

    def _normalize(
        self, norm: Callable[..., Tensor | Quantized], x: Tensor, *vectors: Tensor | None
    ) -> Tensor | Quantized:
        require_tensor(type(self).__name__, "x", x)
        # A 16-bit model may keep its residual stream in fp32; its next layer still takes 16 bits.
        is_mixed = self.weight.dtype not in (x.dtype, torch.float32)
        if is_mixed:
            vectors = tuple(None if vector is None else vector.float() for vector in vectors)
        scaling = {} if self.quantize_to is None else _activation_scaling(x, self.scale_mode)
        y = norm(
            x,
            *vectors,
            eps=self.eps,
            zero_centered_weight=self.zero_centered_weight,
            quantize_to=self.quantize_to,
            **scaling,
        )
        return y.to(self.weight.dtype) if is_mixed and isinstance(y, Tensor) else y


class LayerNorm(_Norm):
    """`layer_norm` over the last axis, with autograd.

    Args:
        weight: [width]. A Parameter is shared, not copied, as is `bias`.
        bias: [width]
        eps: Added to the variance.
        zero_centered_weight: Multiplies by `1 + weight`.
        quantize_to: An 8-bit type, which makes the result a `Quantized` for `Linear` layers.
        scale_mode: Their scale mode.
    """

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor | None = None,
        eps: float = 1e-5,
        *,
        zero_centered_weight: bool = False,
        quantize_to: DType | None = None,
        scale_mode: str = "row",
    ) -> None:
        super().__init__(weight, eps, zero_centered_weight, quantize_to, scale_mode)
        self.bias = None if bias is None else _as_parameter("LayerNorm", "bias", bias)

    def forward(self, x: Tensor) -> Tensor | Quantized:
        return self._normalize(layer_norm, x, self.weight, self.bias)


class RMSNorm(_Norm):
    """`LayerNorm` without the mean and the bias."""

    def __init__(
        self,
        weight: Tensor,
        eps: float = 1e-6,
        *,
        zero_centered_weight: bool = False,
        quantize_to: DType | None = None,
        scale_mode: str = "row",
    ) -> None:
        super().__init__(weight, eps, zero_centered_weight, quantize_to, scale_mode)

    def forward(self, x: Tensor) -> Tensor | Quantized:
        return self._normalize(rms_norm, x, self.weight)


def _as_parameter(module: str, name: str, vector: Tensor) -> torch.nn.Parameter:
    require_tensor(module, name, vector)
    if vector.dim() != 1:
        raise ValueError(f"{module}: {name} has shape {list(vector.shape)}; use [width]")
    return vector if isinstance(vector, torch.nn.Parameter) else torch.nn.Parameter(vector)


def _activation_scaling(x: Tensor, scale_mode: str) -> dict[str, Any]:
    block = SCALE_MODES[scale_mode].activation
    if scale_mode != "block":
        return {"block": block}
    # GEMM reads block scales fastest when those of neighbouring rows are adjacent.
    strides = [1]
    for size in reversed(x.shape[:-1]):
        strides.insert(0, strides[0] * max(size, 1))
    return {"block": block, "scale_strides": (*strides[1:], strides[0])}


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
