"""For operations without a backward: refuses a gradient once asked for it, or passes it through."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor


def refuse_backward(operation: str, *_: object) -> NoReturn:
    raise NotImplementedError(
        f"{operation} has no backward; detach its inputs, or call it from a "
        "torch.autograd.Function that defines one"
    )


# An operator, because torch.compile traces the backward before anyone asks for it.
_library = torch.library.Library("quantkernels", "FRAGMENT")
_library.define("refuse_gradient(str operation, Tensor gradient, Tensor source) -> Tensor")
_library.impl("refuse_gradient", refuse_backward, "CompositeExplicitAutograd")
torch.library.register_fake(
    "quantkernels::refuse_gradient", lambda _, __, source: torch.empty_like(source), lib=_library
)


class _WithoutBackward(torch.autograd.Function):
    @staticmethod
    def forward(operation: str, result: Tensor, *sources: Tensor) -> Tensor:
        return result.detach()

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:  # noqa: ANN401
        ctx.operation = inputs[0]
        ctx.save_for_backward(*inputs[2:])

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:  # noqa: ANN401
        refuse = torch.ops.quantkernels.refuse_gradient
        return (
            None,
            None,
            *[refuse(ctx.operation, gradient, source) for source in ctx.saved_tensors],
        )


def without_backward(operation: str, result: Tensor, sources: Sequence[Tensor]) -> Tensor:
    """Makes `result` depend on `sources`, the inputs that require a gradient."""
    if not sources or not result.is_floating_point():
        return result
    apply: Callable[..., Tensor] = _WithoutBackward.apply
    return apply(operation, result, *sources)


class _StraightThrough(torch.autograd.Function):
    @staticmethod
    def forward(result: Tensor, source: Tensor) -> Tensor:
        return result.detach()

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, Tensor], output: Tensor) -> None:  # noqa: ANN401
        ctx.dtype = inputs[1].dtype

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor]:  # noqa: ANN401
        return None, gradient.to(ctx.dtype)


def straight_through(result: Tensor, source: Tensor) -> Tensor:
    """Gives `source`, which has the same shape, the gradient of `result`."""
    apply: Callable[..., Tensor] = _StraightThrough.apply
    return apply(result, source)
