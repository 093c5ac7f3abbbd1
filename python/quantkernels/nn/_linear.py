"""A linear layer whose weight is held in 8 or 4 bits."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from quantkernels._core.arguments import REAL_TYPES, WIDENED_TYPE, DType, read_real_type
from quantkernels._core.private import own_tensors
from quantkernels._core.quantized import Quantized, replaced, require_tensor
from quantkernels._core.replay import may_replay, replayed
from quantkernels.nn._frozen import needs_gradient, through_weight
from quantkernels.nn._projection import Projection
from quantkernels.nn._read_only import read_only, refuse_write
from quantkernels.nn._recipe import read_activations, read_recipe
from quantkernels.nn._scale_modes import read_scale_mode


class Projected:
    """Stands in for an input whose products with some layers are known already."""

    def __init__(
        self, shape: torch.Size, layers: Sequence["Linear"], results: Sequence[Tensor]
    ) -> None:
        self.shape, self._layers, self._results = shape, layers, results

    def by(self, layer: "Linear") -> Tensor:
        for known, result in zip(self._layers, self._results, strict=True):
            if known is layer:
                return result
        raise ValueError("Linear: x stands for other layers' results")


class Linear(Projection):
    """`x @ weight.T + bias`, with a frozen, quantised weight. x has a gradient.

    An 8-bit weight has x quantised to its type on each call. A 4-bit one, or one with zero points,
    a tensor scale or `k_order`, is weight-only: x stays in 16 bits, and fp32 is rounded to bf16.

    Args:
        weight: [out features, in features]: fp32, fp16 or bf16 to quantise, or a `Quantized`,
            whose tensors are shared.
        bias: [out features]
        dtype: What to quantise the weight to: an 8-bit type, by default e4m3, or "int4", "mxfp4",
            "nvfp4" or "mxfp8".
        scale_mode: An FP8 or int8 weight gets one scale per "tensor", "row" or "block" of
            128 x 128. x gets one per row, or with "block" per 1 x 128.
        weight_only: Leaves x in 16 bits under an 8-bit weight too.
        activations: An 8-bit type to quantise x to, as for W4A8.
        group_size: int4 weights per scale and zero point: 32 (default), 64, 128, or 0 for a row.
        hadamard: Rotates the weight and x, by the largest of 128, 64 and 32 that divides the in
            features, if any does. A `Quantized` brings its own rotation.
        input_scale: A static scale for x, instead of those computed on each call.
        k_order: [in features]. The weight's column j meets column `k_order[j]` of x, as in `gemm`.
        out_dtype: The result's type, until `.to()` changes it; under autocast it has autocast's.
            By default that of the weight, or for a `Quantized` that of the bias, or else bf16.
    """

    def __init__(
        self,
        weight: Tensor | Quantized,
        bias: Tensor | None = None,
        *,
        dtype: DType | None = None,
        scale_mode: str = "row",
        weight_only: bool = False,
        activations: DType | None = None,
        group_size: int | None = None,
        hadamard: bool = False,
        input_scale: Tensor | float | None = None,
        k_order: Tensor | None = None,
        out_dtype: DType | None = None,
    ) -> None:
        if isinstance(weight, Quantized):
            if dtype is not None or group_size is not None or hadamard:
                raise ValueError(
                    "Linear: weight is quantised already; leave out dtype, group_size and hadamard"
                )
            if len(weight.shape) != 2 or weight.cu_seqlens is not None:
                raise ValueError(f"Linear: weight is {weight}; use [out features, in features]")
            usual = bias.dtype if isinstance(bias, Tensor) else WIDENED_TYPE
            extras = weight.zero_points, weight.tensor_scale, k_order
            if activations is None and any(extra is not None for extra in extras):
                weight_only = True
            inputs = read_activations("Linear", _recipe_of(weight), weight_only, activations)
        else:
            require_tensor("Linear", "weight", weight)
            if weight.dim() != 2 or weight.dtype not in REAL_TYPES.values():
                raise ValueError(
                    f"Linear: weight is {weight.dtype} of shape {list(weight.shape)}; use "
                    "[out features, in features] in fp32, fp16 or bf16"
                )
            dtype = "e4m3" if dtype is None else dtype
            recipe = read_recipe(
                "Linear", dtype, scale_mode, weight_only, activations, group_size, hadamard
            )
            usual, inputs, weight = weight.dtype, recipe.activations, recipe.quantize(weight)
        out_dtype = read_real_type("Linear: out_dtype", out_dtype or usual)
        if out_dtype not in REAL_TYPES.values():
            raise ValueError(f"Linear: out_dtype is {out_dtype}; use fp32, fp16 or bf16")
        scale_mode = read_scale_mode("Linear: scale_mode", scale_mode)
        super().__init__(weight, bias, out_dtype, inputs, scale_mode, input_scale, k_order)

    @property
    def weight(self) -> Tensor:
        """A dequantised copy, for code that reads a linear layer's weight. Writing to it raises."""
        return read_only(self.dequantized())

    def __setattr__(self, name: str, value: Any) -> None:  # noqa: ANN401
        if name == "weight":
            refuse_write()
        super().__setattr__(name, value)

    def forward(self, x: Tensor | Quantized) -> Tensor:
        """x is [..., in features]. A `Quantized` has scales per tensor, or within each row."""
        if isinstance(x, Projected):
            return x.by(self)
        if not may_replay():
            return self._forward(x)
        settings = type(self), self.recipe, autocast_types()
        return replayed(self._forward, (self.cast_early(x),), own_tensors(self), settings)

    def cast_early(self, x: Tensor | Quantized) -> Tensor | Quantized:
        """PyTorch rounds a weight-only layer's fp32 input, which a replay could not repeat."""
        if self.activations is None and type(x) is Tensor and x.dtype is torch.float32:
            return self.narrowed(x, self.result_type(x))
        return x

    def as_matrix(self, x: Tensor | Quantized) -> Tensor | Quantized:
        if not isinstance(x, Quantized):
            require_tensor("Linear", "x", x)
        if x.shape[-1:] != (self.in_features,):
            raise ValueError(f"Linear: x has shape {list(x.shape)}; use [..., {self.in_features}]")
        if isinstance(x, Quantized):
            return _as_matrix(x)
        return x.reshape(math.prod(x.shape[:-1]), self.in_features)

    def _forward(self, x: Tensor | Quantized) -> Tensor:
        matrix = self.as_matrix(x)
        real = x.proxy if isinstance(x, Quantized) else x
        if real is None or not needs_gradient(real):
            out = self.multiply(matrix)
        else:
            with torch.no_grad():
                out = self.multiply(matrix)
            # A norm's proxy is rotated already.
            layout = (
                self.layout._replace(hadamard=None) if isinstance(x, Quantized) else self.layout
            )
            out = through_weight(out, real.reshape(matrix.shape), layout, self.stored)
        return out.view(*x.shape[:-1], self.out_features)


def autocast_types() -> tuple[torch.dtype | bool, ...]:
    return (
        torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu"),
        torch.is_autocast_enabled("cuda") and torch.get_autocast_dtype("cuda"),
    )


def _recipe_of(weight: Quantized) -> str:
    kind = weight.dtype, weight.block, weight.scales.dtype
    return "mxfp8" if kind == ("e4m3", (1, 32), torch.float8_e8m0fnu) else weight.dtype


def _as_matrix(x: Quantized) -> Quantized:
    *leading, along_row = x.block
    if x.cu_seqlens is None and len(leading) == 1:
        return x
    is_per_row = all(size == 1 for size in leading)
    if x.cu_seqlens is not None or (any(leading) and not is_per_row):
        raise ValueError(f"Linear: x is {x}; use scales per tensor, or within each row")
    rows = math.prod(x.shape[:-1])
    scales_shape = rows if is_per_row else 1, x.scales.shape[-1]
    return replaced(
        x,
        (1 if is_per_row else 0, along_row),
        values=x.values.reshape(rows, x.values.shape[-1]),
        scales=x.scales.reshape(scales_shape),
        zero_points=None if x.zero_points is None else x.zero_points.reshape(scales_shape),
        proxy=None,
    )
