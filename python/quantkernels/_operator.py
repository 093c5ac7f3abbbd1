"""Registers operations as PyTorch operators, in torch.ops.quantkernels."""

from collections.abc import Callable
from functools import partial
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar, cast

import torch
from torch import Tensor
from torch._C import _AutoDispatchBelowAutograd as below_autograd

from quantkernels._gradients import without_backward

P = ParamSpec("P")
R = TypeVar("R")

_library = torch.library.Library("quantkernels", "FRAGMENT")


class Launch(Protocol):
    """Calls a function of the extension module, or does nothing when tensors have no data."""

    def __call__(self, function: Callable[P, None], /, *args: P.args, **kwargs: P.kwargs) -> None:
        pass


def _launch(function: Callable[..., None], *args: object) -> None:
    function(*args)


def _skip(*_: object) -> None:
    pass


def operator(schema: str) -> Callable[[Callable[Concatenate[Launch, P], R]], Callable[P, R]]:
    """Defines an operator from a body that allocates the outputs and launches one kernel.

    The body is the fake implementation too, so the two cannot disagree. It returns a list of new
    tensors, or nothing if the schema marks arguments as written. 8-bit tensors cross as uint8,
    which all of PyTorch's machinery can handle. The result of decorating calls the operator with
    positional arguments, none of which may require a gradient.
    """

    def define(body: Callable[Concatenate[Launch, P], R]) -> Callable[P, R]:
        name = _library.define(schema, tags=[torch.Tag.pt2_compliant_tag])
        overload = getattr(torch.ops.quantkernels, name).default
        written = [i for i, argument in enumerate(overload._schema.arguments) if argument.is_write]
        kernel: Callable[..., Any] = partial(body, _launch)
        for device in ("CPU", "CUDA"):
            _library.impl(name, partial(_write, kernel, written) if written else kernel, device)
        _library.impl(name, partial(_autograd, name, overload), "Autograd")
        torch.library.register_fake(overload, partial(body, _skip), lib=_library)

        def call(*args: object) -> object:
            if torch.compiler.is_compiling():
                return overload(*args)
            with below_autograd():  # Saves a second trip through the dispatcher.
                return overload(*args)

        return cast(Callable[P, R], call)

    return define


def _write(kernel: Callable[..., None], written: list[int], *args: Any) -> None:  # noqa: ANN401
    kernel(*args)
    torch.autograd.graph.increment_version([args[i] for i in written if args[i] is not None])


def _autograd(name: str, overload: Callable[..., Any], *args: object) -> list[Tensor] | None:
    with below_autograd():
        results = overload(*args)
    if results is None:
        return None
    sources = [tensor for tensor in args if isinstance(tensor, Tensor) and tensor.requires_grad]
    return [without_backward(name, result, sources) for result in results]
