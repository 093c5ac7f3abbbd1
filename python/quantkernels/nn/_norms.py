"""Norms that can quantise their result for a linear layer."""

from collections.abc import Callable

import torch
from torch import Tensor

from quantkernels._core.arguments import DType, read_format
from quantkernels._core.private import own_tensors
from quantkernels._core.quantized import Quantized, require_tensor
from quantkernels._core.replay import may_replay, replayed
from quantkernels._ops.norm import layer_norm, rms_norm
from quantkernels.nn._scale_modes import activation_scaling, read_scale_mode


class _Norm(torch.nn.Module):
    def __init__(
        self,
        weight: Tensor,
        eps: float,
        zero_centered_weight: bool,
        quantize_to: DType | None,
        scale_mode: str,
        hadamard: int | None,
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
        self.hadamard = hadamard

    def forward(self, x: Tensor) -> Tensor | Quantized:
        if not may_replay():
            return self._forward(x)
        quantization = self.quantize_to, self.scale_mode, self.hadamard
        settings = type(self), self.eps, self.zero_centered_weight, quantization
        return replayed(self._forward, (x,), own_tensors(self), settings)

    def extra_repr(self) -> str:
        text = f"{len(self.weight)}, eps={self.eps}"
        if self.zero_centered_weight:
            text += ", zero_centered_weight=True"
        if self.quantize_to is not None:
            text += f", quantize_to={self.quantize_to}, scale_mode={self.scale_mode}"
            text += "" if self.hadamard is None else f", hadamard={self.hadamard}"
        return text

    def _forward(self, x: Tensor) -> Tensor | Quantized:
        raise NotImplementedError

    def _normalize(
        self, norm: Callable[..., Tensor | Quantized], x: Tensor, *vectors: Tensor | None
    ) -> Tensor | Quantized:
        require_tensor(type(self).__name__, "x", x)
        # A 16-bit model may keep its residual stream in fp32; its next layer still takes 16 bits.
        is_mixed = self.weight.dtype not in (x.dtype, torch.float32)
        if is_mixed:
            vectors = tuple(None if vector is None else vector.float() for vector in vectors)
        scaling = {}
        if self.quantize_to is not None:
            scaling = activation_scaling(x, self.scale_mode) | {"hadamard": self.hadamard}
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
        hadamard: Their rotation, which is their attribute of this name.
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
        hadamard: int | None = None,
    ) -> None:
        super().__init__(weight, eps, zero_centered_weight, quantize_to, scale_mode, hadamard)
        self.bias = None if bias is None else _as_parameter("LayerNorm", "bias", bias)

    def _forward(self, x: Tensor) -> Tensor | Quantized:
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
        hadamard: int | None = None,
    ) -> None:
        super().__init__(weight, eps, zero_centered_weight, quantize_to, scale_mode, hadamard)

    def _forward(self, x: Tensor) -> Tensor | Quantized:
        return self._normalize(rms_norm, x, self.weight)


def _as_parameter(module: str, name: str, vector: Tensor) -> torch.nn.Parameter:
    require_tensor(module, name, vector)
    if vector.dim() != 1:
        raise ValueError(f"{module}: {name} has shape {list(vector.shape)}; use [width]")
    return vector if isinstance(vector, torch.nn.Parameter) else torch.nn.Parameter(vector)
