"""Joins results to autograd. Without a backward, a gradient is refused or passed through."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor

from quantkernels._core.private import is_exporting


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
    refuse = torch.ops.quantkernels.without_backward if is_exporting() else _refuse_later
    refused: Tensor = refuse(operation, result, list(sources))
    return refused


def _refuse_later(operation: str, result: Tensor, sources: list[Tensor]) -> Tensor:
    refuse: Callable[..., Tensor] = _WithoutBackward.apply
    return refuse(operation, result, *sources)


# torch.export keeps an operator whole, but of a Function only the forward.
_library.define("without_backward(str operation, Tensor result, Tensor[] sources) -> Tensor")
_library.impl("without_backward", _refuse_later, "CompositeImplicitAutograd")


def apply(function: Any, *inputs: object) -> Any:  # noqa: ANN401
    """Applies an autograd Function. An exported program loses its backward, and says so."""
    outputs = function.apply(*inputs)
    if not (is_exporting() and torch.is_grad_enabled()):
        return outputs
    name = "quantkernels in an exported program"
    sources = [one for one in inputs if isinstance(one, Tensor) and one.requires_grad]
    if isinstance(outputs, Tensor):
        return without_backward(name, outputs, sources)
    return tuple(without_backward(name, one, sources) for one in outputs)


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
    joined: Tensor = apply(_StraightThrough, result, source)
    return joined
