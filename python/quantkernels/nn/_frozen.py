"""The gradient that a frozen, quantised weight passes to its input.

It is that of the dequantised weight, as if the input had not been rounded. The backward pass
dequantises again each time, so only one layer's weight is ever widened.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from quantkernels._core.gradients import apply
from quantkernels._core.quantized import assemble
from quantkernels._core.rotation import rotated_back
from quantkernels._ops.gemm import gemm
from quantkernels._ops.quantize import dequantize


class Layout(NamedTuple):
    block: tuple[int, ...]
    dtype: str
    hadamard: int | None


class Stored(NamedTuple):
    """A weight's tensors, which an autograd Function must be given one by one."""

    values: Tensor
    scales: Tensor
    zero_points: Tensor | None
    tensor_scale: Tensor | None
    k_order: Tensor | None

    def dequantized(self, layout: Layout, dtype: torch.dtype) -> Tensor:
        """The matrix that multiplies an input which is neither rotated nor reordered."""
        stored = assemble(
            self.values,
            self.scales,
            layout.block,
            layout.dtype,
            zero_points=self.zero_points,
            tensor_scale=self.tensor_scale,
        )
        if layout.hadamard is None:
            weight = dequantize(stored, dtype)
        else:
            weight = rotated_back(dequantize(stored), layout.hadamard)
        if self.k_order is not None:
            weight = weight.take_along_dim(self.k_order.argsort().unsqueeze(-2), -1)
        return weight.to(dtype)


def times(gradient: Tensor, weight: Tensor, group_offsets: Tensor | None = None) -> Tensor:
    """`gradient @ weight`. The fastest GEMMs need K last in both."""
    return gemm(gradient.contiguous(), weight.mT.contiguous(), group_offsets=group_offsets)


def needs_gradient(*tensors: Tensor | None) -> bool:
    return torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in tensors)


def through_weight(out: Tensor, x: Tensor, layout: Layout, stored: Stored) -> Tensor:
    """Joins a finished product to its input."""
    joined: Tensor = apply(_ThroughWeight, x, out, layout, *stored)
    return joined


class _ThroughWeight(torch.autograd.Function):
    @staticmethod
    def forward(x: Tensor, out: Tensor, layout: Layout, *stored: Tensor | None) -> Tensor:
        return out.detach()

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:  # noqa: ANN401
        x, _, ctx.layout, *stored = inputs
        ctx.dtype = x.dtype
        ctx.save_for_backward(*stored)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:  # noqa: ANN401
        weight = Stored(*ctx.saved_tensors).dequantized(ctx.layout, gradient.dtype)
        of_x = times(gradient, weight)
        return of_x.to(ctx.dtype), *[None] * (len(ctx.needs_input_grad) - 1)
