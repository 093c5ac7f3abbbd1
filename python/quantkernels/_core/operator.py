"""Registers operations as PyTorch operators, in torch.ops.quantkernels."""

from collections.abc import Callable
from functools import partial
from operator import call as _launch
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar, cast

import torch
from torch import Tensor

from quantkernels._core.arguments import FORMAT_OF
from quantkernels._core.call import Call
from quantkernels._core.gradients import without_backward

P = ParamSpec("P")
R = TypeVar("R")

_library = torch.library.Library("quantkernels", "FRAGMENT")


class Launch(Protocol):
    """Calls a function of the extension module, or does nothing when tensors have no data."""

    def __call__(self, function: Callable[P, None], /, *args: P.args, **kwargs: P.kwargs) -> None:
        pass


def _skip(function: Callable[P, None], /, *args: P.args, **kwargs: P.kwargs) -> None:
    pass


def operator(
    schema: str,
) -> Callable[[Callable[Concatenate[Launch, P], R]], Callable[Concatenate[Call, P], R]]:
    """Defines an operator from a body that allocates the outputs and launches one kernel.

    The body is the fake implementation too, so the two cannot disagree. It returns a list of new
    tensors, or nothing if the schema marks arguments as written. What decorating gives takes the
    `Call` that has checked the tensors, and then the schema's arguments by position.
    """

    def define(body: Callable[Concatenate[Launch, P], R]) -> Callable[Concatenate[Call, P], R]:
        name = _library.define(schema, tags=[torch.Tag.pt2_compliant_tag])
        overload = getattr(torch.ops.quantkernels, name).default
        written = [i for i, argument in enumerate(overload._schema.arguments) if argument.is_write]
        kernel: Callable[..., Any] = partial(body, _launch)
        if written:
            kernel = partial(_write, kernel, written)
        for device in ("CPU", "CUDA"):
            _library.impl(name, kernel, device)
        _library.impl(name, partial(_autograd, name, overload), "Autograd")
        torch.library.register_fake(overload, partial(body, _skip), lib=_library)

        def run(call: Call, *args: object) -> object:
            return kernel(*args) if call.is_direct else overload(*[_as_codes(a) for a in args])

        return cast(Callable[Concatenate[Call, P], R], run)

    return define


def new_like(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """A contiguous output of the same shape, in half the time of `new_empty`."""
    return torch.empty_like(tensor, dtype=dtype, memory_format=torch.contiguous_format)


def new_float32(beside: Tensor, shape: list[int]) -> Tensor:
    """PyTorch parses sizes given one by one faster than a list."""
    if not shape:
        return beside.new_empty((), dtype=torch.float32)
    return beside.new_empty(*shape, dtype=torch.float32)


def as_int32(indices: Tensor | None) -> Tensor | None:
    """For kernels that read no int64. An index that does not fit stays out of range."""
    if indices is None or indices.dtype is not torch.int64:
        return indices
    return indices.clamp(-(2**31), 2**31 - 1).int()


def _as_codes(argument: object) -> object:
    """8-bit tensors cross an operator as uint8, which all of PyTorch's machinery can handle."""
    if isinstance(argument, Tensor) and argument.dtype in FORMAT_OF:
        return argument.resolve_neg().view(torch.uint8)
    return argument


def _write(kernel: Callable[..., None], written: list[int], *args: Any) -> None:  # noqa: ANN401
    kernel(*args)
    torch.autograd.graph.increment_version([args[i] for i in written if args[i] is not None])


def _autograd(name: str, overload: Callable[..., Any], *args: object) -> list[Tensor] | None:
    with torch._C._AutoDispatchBelowAutograd():
        results = overload(*args)
    if results is None:
        return None
    sources = [tensor for tensor in args if isinstance(tensor, Tensor) and tensor.requires_grad]
    return [without_backward(name, result, sources) for result in results]
