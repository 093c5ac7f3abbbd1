"""What the layers that train in FP8 share: the scales' state, and a product with its gradients."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from quantkernels._core.arguments import DType, read_choice, read_format
from quantkernels._core.gradients import apply
from quantkernels._core.quantized import Quantized, assemble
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
_SCALINGS = tuple(_BLOCKS)
_WIDE_RANGE = {"e4m3": "e5m2", "e4m3fnuz": "e5m2fnuz"}


class _Recipe(NamedTuple):
    scaling: str
    dtype: str
    has_multipliers: bool = False

    def dtype_of(self, role: int) -> str:
        """With one scale for the tensor, gradients need range more than precision."""
        is_wide = role == _GRADIENT and self.scaling in ("tensor", "delayed")
        return _WIDE_RANGE[self.dtype] if is_wide else self.dtype

    def block_of(self, role: int, rank: int) -> tuple[int, ...]:
        """Experts have scales of their own, except that a stack has one history."""
        return (0 if self.scaling == "delayed" else 1,) * (rank - 2) + _BLOCKS[self.scaling][role]


class _History(NamedTuple):
    """For delayed scaling. Both are by role, and then by the layer's product."""

    amax: Tensor | None
    multipliers: Tensor | None
    product: int


class FP8Layer(torch.nn.Module):
    """A module with some products in FP8. It calls `_set_recipe` once it has its parameters."""

    amax_history: Tensor | None
    multipliers: Tensor | None
    _recipe: _Recipe

    def update_scales(self) -> None:
        """Ends a step of delayed scaling. Until the first call, it uses current scaling."""
        if self.amax_history is None or self.multipliers is None:
            return
        # A role that has not run yet, as a gradient in evaluation, would keep a multiplier of 1.
        if not self._recipe.has_multipliers and not self.amax_history.amax(-1).all():
            return
        for roles in slice(_INPUT, _GRADIENT), slice(_GRADIENT, None):
            update_multipliers(
                self.amax_history[roles].view(-1, _HISTORY),
                self.multipliers[roles].view(-1),
                self._recipe.dtype_of(roles.start),
                margin=1,
            )
        self._recipe = self._recipe._replace(has_multipliers=True)

    def _set_recipe(self, scaling: str, dtype: DType, products: int) -> None:
        name = type(self).__name__
        mode = _SCALINGS[read_choice(f"{name}: scaling", scaling, _SCALINGS)]
        self._recipe = _Recipe(mode, read_format(f"{name}: dtype", dtype, _WIDE_RANGE))
        self._products = products
        self._forget_scales(next(self.parameters()).device)

    def _describe_recipe(self) -> str:
        return f"scaling={self._recipe.scaling}, dtype={self._recipe.dtype}"

    def _multiply(
        self,
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        offsets: Tensor | None = None,
        product: int = 0,
    ) -> Tensor:
        """`x @ weight.mT + bias`, in x's type or autocast's. A stack of weights has offsets."""
        is_autocast = x.device.type != "meta" and torch.is_autocast_enabled(x.device.type)
        dtype = torch.get_autocast_dtype(x.device.type) if is_autocast else x.dtype
        state = self.amax_history, self.multipliers, product
        out: Tensor = apply(_Product, x, weight, bias, offsets, self._recipe, dtype, *state)
        return out

    def _forget_scales(self, device: torch.device) -> None:
        """They are no buffers, which `.to()` would round and DDP would overwrite."""
        self._recipe = self._recipe._replace(has_multipliers=False)
        self.amax_history = self.multipliers = None
        if self._recipe.scaling == "delayed":
            options: dict[str, Any] = {"dtype": torch.float32, "device": device}
            self.amax_history = torch.zeros(3, self._products, _HISTORY, **options)
            self.multipliers = torch.ones(3, self._products, **options)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        torch.nn.Module._apply(self, fn, recurse)
        device = next(self.parameters()).device
        if self.multipliers is not None and self.multipliers.device != device:
            self._forget_scales(device)
        return self


def as_parameter(tensor: Tensor | None) -> torch.nn.Parameter | None:
    is_ready = tensor is None or isinstance(tensor, torch.nn.Parameter)
    return tensor if is_ready else torch.nn.Parameter(tensor)  # type: ignore[arg-type,return-value]


def _cast(x: Tensor, role: int, recipe: _Recipe, history: _History) -> tuple[Quantized, Quantized]:
    """x and its transpose, since each product needs its K last."""
    dtype, block = recipe.dtype_of(role), recipe.block_of(role, x.dim())
    if history.amax is not None and history.multipliers is not None:
        scale = x.new_empty((1,) * x.dim(), dtype=torch.float32)
        # A step may have several batches.
        values, transposed, _ = quant_max_with_transpose(
            x,
            history.multipliers[role, history.product],
            dtype,
            amax_out=history.amax[role, history.product, 0],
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


def _sum_rows(gradient: Tensor, offsets: Tensor | None) -> Tensor:
    """In fp32, and within each group."""
    if offsets is None:
        return gradient.sum(0, dtype=torch.float32)
    ones = gradient.new_ones(1, len(gradient))
    return gemm(ones, gradient.mT, k_offsets=offsets, out_dtype=torch.float32)[:, 0]


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,  # noqa: ANN401
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        offsets: Tensor | None,
        recipe: _Recipe,
        dtype: torch.dtype,
        amax: Tensor | None,
        multipliers: Tensor | None,
        product: int,
    ) -> Tensor:
        history = _History(amax, multipliers, product)
        x8, x_columns = _cast(x, _INPUT, recipe, history)
        weight8, weight_columns = _cast(weight, _WEIGHT, recipe, history)
        ctx.recipe = recipe
        ctx.types = x.dtype, weight.dtype, None if bias is None else bias.dtype
        ctx.state = amax, multipliers, product  # Other calls write these before the backward pass.
        ctx.save_for_backward(
            x_columns.values,
            x_columns.scales,
            weight_columns.values,
            weight_columns.scales,
            offsets,
        )
        if bias is not None and bias.dtype != dtype:
            bias = bias.float()
        return gemm(x8, weight8, bias=bias, group_offsets=offsets, out_dtype=dtype)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:  # noqa: ANN401
        recipe, (x_type, weight_type, bias_type) = ctx.recipe, ctx.types
        x_values, x_scales, weight_values, weight_scales, offsets = ctx.saved_tensors
        rows, columns = _cast(gradient, _GRADIENT, recipe, _History(*ctx.state))
        of_x = of_weight = of_bias = None
        if ctx.needs_input_grad[0]:
            block = recipe.block_of(_WEIGHT, weight_values.dim())
            weight_columns = assemble(weight_values, weight_scales, block, recipe.dtype)
            of_x = gemm(rows, weight_columns, group_offsets=offsets, out_dtype=x_type)
        if ctx.needs_input_grad[1]:
            x_columns = assemble(x_values, x_scales, recipe.block_of(_INPUT, 2), recipe.dtype)
            of_weight = gemm(columns, x_columns, k_offsets=offsets, out_dtype=weight_type)
        if ctx.needs_input_grad[2]:
            of_bias = _sum_rows(gradient, offsets).to(bias_type)
        return of_x, of_weight, of_bias, *[None] * 6
