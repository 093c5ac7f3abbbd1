"""A linear layer that trains with all three of its products in FP8."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from quantkernels._core.arguments import REAL_TYPES, DType, read_format, read_word
from quantkernels._core.gradients import apply
from quantkernels._core.quantized import Quantized, assemble, require_tensor
from quantkernels._ops.delayed_scaling import quant_max_with_transpose, update_multipliers
from quantkernels._ops.gemm import gemm
from quantkernels._ops.quantize import quantize_with_transpose

_HISTORY = 16
_INPUT, _WEIGHT, _GRADIENT = range(3)
# By scaling, the blocks of those three. A transposed copy has the same along its own axes.
_BLOCKS = {
    "tensor": ((0, 0), (0, 0), (0, 0)),
    "delayed": ((0, 0), (0, 0), (0, 0)),
    "row": ((1, 0), (1, 0), (1, 0)),
    "block": ((1, 128), (128, 128), (1, 128)),
}
_WIDE_RANGE = {"e4m3": "e5m2", "e4m3fnuz": "e5m2fnuz"}


class _Recipe(NamedTuple):
    scaling: str
    dtype: str
    has_multipliers: bool = False

    def dtype_of(self, role: int) -> str:
        """With one scale for the tensor, gradients need range more than precision."""
        is_wide = role == _GRADIENT and self.scaling in ("tensor", "delayed")
        return _WIDE_RANGE[self.dtype] if is_wide else self.dtype


class FP8Linear(torch.nn.Linear):
    """A `torch.nn.Linear` whose forward product and both gradients' are in FP8.

    The parameters keep their type, so optimisers and state_dicts treat them as ever. The result has
    x's type, or autocast's.

    Args:
        weight: [out features, in features]. A Parameter is shared, not copied, as is `bias`.
        bias: [out features]
        scaling: Current scaling with a scale per "tensor", "row" or "block"; or "delayed", which
            has a scale per tensor from the steps before, once `update_fp8_scales` has been called.
        dtype: "e4m3", or "e4m3fnuz" for gfx942.
    """

    amax_history: Tensor | None
    multipliers: Tensor | None

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor | None = None,
        *,
        scaling: str = "row",
        dtype: DType = "e4m3",
    ) -> None:
        require_tensor("FP8Linear", "weight", weight)
        if weight.dim() != 2 or weight.dtype not in REAL_TYPES.values():
            raise ValueError(
                f"FP8Linear: weight is {weight.dtype} of shape {list(weight.shape)}; use "
                "[out features, in features] in fp32, fp16 or bf16"
            )
        if bias is not None and bias.shape != weight.shape[:1]:
            raise ValueError(f"FP8Linear: bias has shape {list(bias.shape)}; use [{len(weight)}]")
        mode = read_word("FP8Linear: scaling", scaling)
        if mode is None or mode not in _BLOCKS:
            raise ValueError(f"FP8Linear: scaling is {scaling!r}; use one of {', '.join(_BLOCKS)}")
        torch.nn.Module.__init__(self)
        self.out_features, self.in_features = weight.shape
        self.weight = _as_parameter(weight)
        self.register_parameter("bias", None if bias is None else _as_parameter(bias))
        self._recipe = _Recipe(mode, read_format("FP8Linear: dtype", dtype, _WIDE_RANGE))
        self._forget_scales()

    def forward(self, x: Tensor) -> Tensor:
        require_tensor("FP8Linear", "x", x)
        if x.shape[-1:] != (self.in_features,):
            raise ValueError(
                f"FP8Linear: x has shape {list(x.shape)}; use [..., {self.in_features}]"
            )
        is_autocast = x.device.type != "meta" and torch.is_autocast_enabled(x.device.type)
        dtype = torch.get_autocast_dtype(x.device.type) if is_autocast else x.dtype
        rows = x.reshape(math.prod(x.shape[:-1]), self.in_features)
        state = self.amax_history, self.multipliers
        out: Tensor = apply(_Product, rows, self.weight, self.bias, self._recipe, dtype, *state)
        return out.view(*x.shape[:-1], self.out_features)

    def update_scales(self) -> None:
        """Ends a step of delayed scaling. Until the first call, it uses current scaling."""
        if self.amax_history is None or self.multipliers is None:
            return
        # A role that has not run yet, as a gradient in evaluation, would keep a multiplier of 1.
        if not self._recipe.has_multipliers and not self.amax_history.amax(1).all():
            return
        for roles in slice(_GRADIENT), slice(_GRADIENT, None):
            dtype = self._recipe.dtype_of(roles.start or _INPUT)
            update_multipliers(self.amax_history[roles], self.multipliers[roles], dtype, margin=1)
        self._recipe = self._recipe._replace(has_multipliers=True)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, scaling={self._recipe.scaling}, dtype={self._recipe.dtype}"

    def _forget_scales(self) -> None:
        """They are no buffers, which `.to()` would round and DDP would overwrite."""
        self._recipe = self._recipe._replace(has_multipliers=False)
        self.amax_history = self.multipliers = None
        if self._recipe.scaling == "delayed":
            options: dict[str, Any] = {"dtype": torch.float32, "device": self.weight.device}
            self.amax_history = torch.zeros(3, _HISTORY, **options)
            self.multipliers = torch.ones(3, **options)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        torch.nn.Module._apply(self, fn, recurse)
        if self.multipliers is not None and self.multipliers.device != self.weight.device:
            self._forget_scales()
        return self


def _as_parameter(tensor: Tensor) -> torch.nn.Parameter:
    return tensor if isinstance(tensor, torch.nn.Parameter) else torch.nn.Parameter(tensor)


def _cast(
    x: Tensor, role: int, recipe: _Recipe, history: Tensor | None, multipliers: Tensor | None
) -> tuple[Quantized, Quantized]:
    """x and its transpose, since each product needs its K last."""
    dtype, block = recipe.dtype_of(role), _BLOCKS[recipe.scaling][role]
    if history is not None and multipliers is not None:
        scale = x.new_empty(1, 1, dtype=torch.float32)
        # A step may have several batches.
        values, transposed, _ = quant_max_with_transpose(
            x,
            multipliers[role],
            dtype,
            amax_out=history[role, 0],
            accumulate_amax=True,
            scale_out=scale,
        )
        if recipe.has_multipliers:
            return assemble(values, scale, block, dtype), assemble(transposed, scale, block, dtype)
    if block != (1, 128):
        return quantize_with_transpose(x, dtype, block=block)
    # GEMM reads block scales fastest when those of neighbouring rows are adjacent.
    rows, columns = (max(size, 1) for size in x.shape)
    return quantize_with_transpose(
        x, dtype, block=block, scale_strides=(1, rows), transposed_scale_strides=(1, columns)
    )


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,  # noqa: ANN401
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        recipe: _Recipe,
        dtype: torch.dtype,
        history: Tensor | None,
        multipliers: Tensor | None,
    ) -> Tensor:
        x8, x_columns = _cast(x, _INPUT, recipe, history, multipliers)
        weight8, weight_columns = _cast(weight, _WEIGHT, recipe, history, multipliers)
        ctx.recipe, ctx.types = (
            recipe,
            (x.dtype, weight.dtype, None if bias is None else bias.dtype),
        )
        ctx.state = history, multipliers  # Other calls write these before the backward pass.
        ctx.save_for_backward(
            x_columns.values, x_columns.scales, weight_columns.values, weight_columns.scales
        )
        if bias is not None and bias.dtype != dtype:
            bias = bias.float()
        return gemm(x8, weight8, bias=bias, out_dtype=dtype)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:  # noqa: ANN401
        recipe, (x_type, weight_type, bias_type) = ctx.recipe, ctx.types
        saved, blocks = ctx.saved_tensors, _BLOCKS[recipe.scaling]
        rows, columns = _cast(gradient, _GRADIENT, recipe, *ctx.state)
        of_x = of_weight = of_bias = None
        if ctx.needs_input_grad[0]:
            weight_columns = assemble(saved[2], saved[3], blocks[_WEIGHT], recipe.dtype)
            of_x = gemm(rows, weight_columns, out_dtype=x_type)
        if ctx.needs_input_grad[1]:
            x_columns = assemble(saved[0], saved[1], blocks[_INPUT], recipe.dtype)
            of_weight = gemm(columns, x_columns, out_dtype=weight_type)
        if ctx.needs_input_grad[2]:
            of_bias = gradient.sum(0, dtype=torch.float32).to(bias_type)
        return of_x, of_weight, of_bias, None, None, None, None
