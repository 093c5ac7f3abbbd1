"""Registers operations as PyTorch operators, in torch.ops.quantkernels."""

from collections.abc import Callable
from functools import partial
from operator import call as _launch
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar, cast

import torch
from torch import Tensor

from quantkernels._core import views
from quantkernels._core.arguments import FORMAT_OF
from quantkernels._core.call import Call
from quantkernels._core.gradients import refuse_backward
from quantkernels._core.private import KNOWS_BASES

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
        name, written = schema[: schema.index("(")], views.written_arguments(schema)
        kernel: Callable[..., Any] = partial(body, _launch)
        if written:
            kernel = partial(_write, kernel, written)
            overload = _define(schema, "views", kernel, partial(body, _skip))
            in_bases = partial(views.write_in_bases, kernel, written)
            for_bases = _define(views.schema_for_bases(schema), "bases", in_bases, lambda *_: None)
            if KNOWS_BASES:
                views.functionalize_by_bases(overload, for_bases, written)
        else:
            overload = _define(schema, "", kernel, partial(body, _skip))
            torch.library.register_autograd(overload, partial(refuse_backward, name), lib=_library)

        def run(call: Call, *args: object) -> object:
            if call.is_direct:
                return kernel(*args)
            # A view in another type would hide which tensor is written.
            crossing = [a if i in written else _as_codes(a) for i, a in enumerate(args)]
            if written and not KNOWS_BASES and torch.compiler.is_compiling():
                views.write_in_copies(overload, written, crossing)
                return None
            return overload(*crossing)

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


def _define(
    schema: str, overload_name: str, kernel: Callable[..., Any], fake: Callable[..., Any]
) -> Any:  # noqa: ANN401
    name, arguments = schema.split("(", 1)
    full_name = f"{name}.{overload_name}" if overload_name else name
    _library.define(f"{full_name}({arguments}", tags=[torch.Tag.pt2_compliant_tag])
    for device in ("CPU", "CUDA"):
        _library.impl(full_name, kernel, device)
    overload = getattr(getattr(torch.ops.quantkernels, name), overload_name or "default")
    torch.library.register_fake(overload, fake, lib=_library)
    return overload


def _as_codes(argument: object) -> object:
    """8-bit inputs cross an operator as uint8, which all of PyTorch's machinery can handle."""
    if isinstance(argument, Tensor) and argument.dtype in FORMAT_OF:
        return argument.resolve_neg().view(torch.uint8)
    return argument


def _write(kernel: Callable[..., None], written: list[int], *args: Any) -> None:  # noqa: ANN401
    kernel(*args)
    torch.autograd.graph.increment_version([args[i] for i in written if args[i] is not None])
