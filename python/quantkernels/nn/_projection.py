"""A quantised weight as a module's buffers, and the GEMM of an input with it."""

from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor

from quantkernels._core.quantized import Quantized, assemble, require_tensor
from quantkernels._ops.gemm import gemm
from quantkernels._ops.quantize import quantize
from quantkernels.nn._frozen import Layout, Stored
from quantkernels.nn._recipe import HALF_TYPE
from quantkernels.nn._scale_modes import activation_scaling

# The buffers that keep their type when the module's changes.
_FIXED = (
    "weight_values",
    "weight_scales",
    "weight_zero_points",
    "weight_tensor_scale",
    "weight_hadamard",
    "k_order",
    "input_scale",
)


class Projection(torch.nn.Module):
    """`weight` is [N, K], or [experts, N, K]. The other arguments are those of `Linear`."""

    weight_values: Tensor
    weight_scales: Tensor
    weight_zero_points: Tensor | None
    weight_tensor_scale: Tensor | None
    weight_hadamard: Tensor | None
    k_order: Tensor | None
    input_scale: Tensor | None
    bias: Tensor | None
    _like_output: Tensor

    def __init__(
        self,
        weight: Quantized,
        bias: Tensor | None,
        out_dtype: torch.dtype,
        activations: str | None,
        scale_mode: str = "row",
        input_scale: Tensor | float | None = None,
        k_order: Tensor | None = None,
    ) -> None:
        super().__init__()
        *stack, self.out_features, self.in_features = weight.shape
        self.format, self.block = weight.dtype, weight.block
        self.activations, self.scale_mode = activations, scale_mode
        _require_consistent(weight, activations, input_scale, k_order)
        if bias is not None:
            _require_shape("bias", bias, weight, [*stack, self.out_features])
            bias = bias.detach().to(weight.device, out_dtype, copy=True)
        if k_order is not None:
            _require_shape("k_order", k_order, weight, [*stack, self.in_features])
            k_order = k_order.to(weight.device)
        if input_scale is not None:
            input_scale = _read_input_scale(input_scale).to(weight.device)
        self.register_buffer("weight_values", weight.values)
        self.register_buffer("weight_scales", weight.scales)
        self.register_buffer("weight_zero_points", weight.zero_points)
        self.register_buffer("weight_tensor_scale", weight.tensor_scale)
        self.register_buffer("k_order", k_order)
        self.register_buffer("input_scale", input_scale)
        self.register_buffer("bias", bias)
        like_output = self.weight_values.new_empty(0, dtype=out_dtype)
        self.register_buffer("_like_output", like_output, persistent=False)
        self._set_rotation(weight.hadamard)
        torch.nn.Module.register_load_state_dict_pre_hook(self, Projection._before_loading)

    @property
    def quantized_weight(self) -> Quantized:
        """The weight as it is stored: rotated if it has a `hadamard`, and in `k_order`."""
        return assemble(
            self.weight_values,
            self.weight_scales,
            self.block,
            self.format,
            hadamard=self.hadamard,
            zero_points=self.weight_zero_points,
            tensor_scale=self.weight_tensor_scale,
        )

    @property
    def out_dtype(self) -> torch.dtype:
        """The type of the result, outside autocast."""
        return self._like_output.dtype

    @property
    def layout(self) -> Layout:
        return Layout(self.block, self.format, self.hadamard)

    @property
    def recipe(self) -> tuple[object, ...]:
        """All but its tensors that decides how the layer multiplies."""
        return self.format, self.block, self.hadamard, self.activations, self.scale_mode

    @property
    def stored(self) -> Stored:
        parts = self.weight_zero_points, self.weight_tensor_scale, self.k_order
        return Stored(self.weight_values, self.weight_scales, *parts)

    def dequantized(self) -> Tensor:
        """The matrix that the layer multiplies its input by."""
        return self.stored.dequantized(self.layout, self.out_dtype)

    def result_type(self, x: Tensor | Quantized) -> torch.dtype:
        if x.device.type != "meta" and torch.is_autocast_enabled(x.device.type):
            return torch.get_autocast_dtype(x.device.type)
        return self.out_dtype

    def multiply(self, x: Tensor | Quantized) -> Tensor:
        """x is [M, K]."""
        dtype = self.result_type(x)
        if not isinstance(x, Quantized):
            x = self.narrowed(x, dtype)
        bias = self.bias_for(dtype)
        return gemm(x, self.quantized_weight, bias=bias, k_order=self.k_order, out_dtype=dtype)

    def bias_for(self, out_dtype: torch.dtype) -> Tensor | None:
        bias = self.bias
        return bias if bias is None or bias.dtype is out_dtype else bias.float()

    def narrowed(self, x: Tensor, out_dtype: torch.dtype) -> Tensor | Quantized:
        """x as the GEMM takes it."""
        if self.activations is None:
            if x.dtype is not torch.float32:
                return x
            return x.to(HALF_TYPE if out_dtype is torch.float32 else out_dtype)
        if self.activations == "mxfp8":
            return quantize(x, "mxfp8")
        if self.input_scale is not None:
            return quantize(x, self.activations, scale=self.input_scale, hadamard=self.hadamard)
        scaling = activation_scaling(x, self.scale_mode)
        return quantize(x, self.activations, hadamard=self.hadamard, **scaling)

    def extra_repr(self) -> str:
        text = (
            f"in_features={self.in_features}, out_features={self.out_features}, "
            f"bias={self.bias is not None}, dtype={self.format}, block={self.block}, "
        )
        if self.activations is None:
            return text + "weight_only=True"
        scales = f"scale_mode={self.scale_mode}" if self.input_scale is None else "static"
        rotation = "" if self.hadamard is None else f", hadamard={self.hadamard}"
        return f"{text}activations={self.activations}, {scales}{rotation}"

    def _set_rotation(self, order: int | None) -> None:
        """The buffer is for the state_dict. Reading it on each call would wait for the device."""
        self.hadamard = order
        saved = None if order is None else self.weight_values.new_full((), order, dtype=torch.int32)
        self.register_buffer("weight_hadamard", saved)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """`.to(dtype)` and its like convert every buffer, but the weight may only change device."""
        fixed = {getattr(self, name) for name in _FIXED}

        def convert(buffer: Tensor) -> Tensor:
            if buffer in fixed:
                trial = fn(buffer.new_empty(0))
                if trial.dtype != buffer.dtype:
                    return buffer.to(trial.device)
            return fn(buffer)

        torch.nn.Module._apply(self, convert, recurse)
        return self

    def _before_loading(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:  # noqa: ANN401
        """Refuses another recipe's tensors, which loading would cast, and takes their rotation."""
        *_, errors = rest
        held = {prefix + name: getattr(self, name) for name in _FIXED}
        held = {key: buffer for key, buffer in held.items() if buffer is not None}
        rotation = state.get(f"{prefix}weight_hadamard")
        faults = [
            f"{key} is {saved.dtype} of shape {list(saved.shape)}, but the module holds "
            f"{buffer.dtype} of shape {list(buffer.shape)}"
            for key, buffer in held.items()
            if isinstance(saved := state.get(key), Tensor)
            and (saved.dtype, saved.shape) != (buffer.dtype, buffer.shape)
        ]
        if rotation is not None and self.activations is None:
            faults.append(f"{prefix}weight_values is rotated, but the module is weight-only")
        if faults:
            errors.append(
                f"{faults[0]}; quantise with the dtype and scale_mode that were saved, and do not "
                "convert the state_dict"
            )
            state.update(held)
        elif f"{prefix}weight_values" in state:
            self._set_rotation(None if rotation is None else int(rotation))


def _require_consistent(
    weight: Quantized, activations: str | None, input_scale: object, k_order: object
) -> None:
    if activations in (None, "mxfp8"):
        if weight.hadamard is not None:
            raise ValueError("Linear: weight is rotated, which needs FP8 or int8 activations")
        if input_scale is not None:
            raise ValueError("Linear: input_scale needs FP8 or int8 activations")
    if activations is not None and k_order is not None:
        raise ValueError("Linear: k_order needs 16-bit activations; set weight_only")


def _require_shape(name: str, tensor: Tensor, weight: Quantized, shape: list[int]) -> None:
    require_tensor("Linear", name, tensor)
    if list(tensor.shape) != shape:
        raise ValueError(
            f"Linear: {name} has shape {list(tensor.shape)}, but weight has shape "
            f"{list(weight.shape)}; use {shape}"
        )


def _read_input_scale(input_scale: Tensor | float) -> Tensor:
    scale = torch.as_tensor(input_scale, dtype=torch.float32).detach()
    if scale.numel() != 1 or not (scale.is_meta or 0 < scale.item() < torch.inf):
        raise ValueError(f"Linear: input_scale is {input_scale}; use one positive number")
    return scale.reshape(1, 1).clone()
