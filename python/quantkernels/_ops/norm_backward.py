"""The gradients of layer norm and RMS norm."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from quantkernels import _operators
from quantkernels._core.call import Call
from quantkernels._core.operator import new_like
from quantkernels._core.rotation import rotated_back


class Settings(NamedTuple):
    zero_centered_weight: bool
    dropout_after: bool
    drops_input: bool
    probability: float
    seed: int
    offset: int
    hadamard: int | None


class Differentiable(torch.autograd.Function):
    """Joins a finished call's result, and its sum if it has one, to the inputs."""

    @staticmethod
    def forward(
        x: Tensor,
        input_bias: Tensor | None,
        residual: Tensor | None,
        weight: Tensor | None,
        bias: Tensor | None,
        settings: Settings,
        y: Tensor,
        total: Tensor | None,
        *constants: Tensor | None,
    ) -> tuple[Tensor, ...]:
        """`constants` are smoothing, mean, rstd, and the dropout's three tensors."""
        return (y.detach(),) if total is None else (y.detach(), total.detach())

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:  # noqa: ANN401
        x, input_bias, _, weight, bias, ctx.settings, _, total, *constants = inputs
        ctx.save_for_backward(x if total is None else output[1], weight, *constants)
        ctx.vector_types = [
            None if one is None else one.dtype for one in (input_bias, weight, bias)
        ]
        if not is_dynamo_compiling():
            ctx.set_materialize_grads(False)

    @staticmethod
    def backward(
        ctx: Any,  # noqa: ANN401
        grad_y: Tensor | None,
        grad_sum: Tensor | None = None,
    ) -> tuple[Tensor | None, ...]:
        call = Call("norm_backward")
        z, weight, smoothing, mean, rstd, mask, device_seed, device_offset = ctx.saved_tensors
        settings = ctx.settings
        z = call.tensor("x", z)
        if settings.hadamard and grad_y is not None:
            grad_y = rotated_back(grad_y, settings.hadamard)
        wants_x, wants_input_bias, wants_residual, wants_weight, wants_bias = ctx.needs_input_grad[
            :5
        ]
        shares = wants_x and not settings.drops_input  # Then the residual's gradient is x's.

        def vector(is_wanted: bool, index: int) -> Tensor | None:
            return z.new_empty(z.shape[-1], dtype=ctx.vector_types[index]) if is_wanted else None

        gradients = [
            new_like(z, z.dtype) if wants_x else None,
            vector(wants_input_bias, 0),
            new_like(z, z.dtype) if wants_residual and not shares else None,
            vector(wants_weight, 1),
            vector(wants_bias, 2),
        ]
        _operators.norm_backward(
            call,
            "rms" if mean is None else "layer",
            z,
            weight,
            smoothing,
            mean,
            rstd,
            torch.zeros_like(z) if grad_y is None else grad_y,
            grad_sum,
            gradients[0],
            gradients[1],
            gradients[2],
            gradients[3],
            gradients[4],
            settings.zero_centered_weight,
            (
                settings.probability,
                mask,
                settings.seed,
                settings.offset,
                device_seed,
                device_offset,
            ),
            settings.dropout_after,
        )
        gradients = [None if one is None else call.result(one) for one in gradients]
        if wants_residual and shares:
            gradients[2] = gradients[0]
        return (*gradients, *[None] * (len(ctx.needs_input_grad) - len(gradients)))
