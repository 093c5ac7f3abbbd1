"""Registers operations as PyTorch operators, in torch.ops.quantkernels."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import increment_version

from quantkernels import _native
from quantkernels._core import views
from quantkernels._core.call import Call
from quantkernels._core.gradients import without_backward
from quantkernels._core.private import KNOWS_BASES, after_tracing
from quantkernels._core.recording import RECORDED, Launch
from quantkernels._formats import BYTE_SCALES, FORMAT_OF

_library = torch.library.Library("quantkernels", "FRAGMENT")


def operator(schema: str) -> Callable[[Call, tuple[object, ...]], None]:
    """Defines an operator, which writes its results into tensors that it is given.

    What comes back takes the `Call` that has checked the tensors, and the schema's arguments.
    """
    name, written = schema[: schema.index("(")], views.written_arguments(schema)
    launch = getattr(_native, f"run_{name}")

    def outputs_in(args: tuple[Any, ...]) -> list[Tensor]:
        return [args[index] for index in written if args[index] is not None]

    def kernel(*args: Any) -> None:  # noqa: ANN401
        launch(name, args)
        outputs = outputs_in(args)
        increment_version(outputs)
        if torch.is_grad_enabled():
            _refuse_gradients(name, args, outputs)

    def fake(*args: Any) -> None:  # noqa: ANN401
        outputs = outputs_in(args)
        after_tracing(lambda _: views.guard_interleaved_inputs(outputs))

    overload = _define(schema, "views", kernel, fake)
    in_bases = partial(views.write_in_bases, kernel, written)
    for_bases = _define(views.schema_for_bases(schema), "bases", in_bases, lambda *_: None)
    if KNOWS_BASES:
        views.functionalize_by_bases(overload, for_bases, written)

    def run(call: Call, args: tuple[object, ...]) -> None:
        if call.is_direct:
            launch(call.operation, args)
            if call.targets:
                increment_version(call.targets)
            if (recorded := RECORDED.get()) is not None:
                recorded.append(Launch(launch, call.operation, args, outputs_in(args)))
            return
        # A view in another type would hide which tensor is written.
        crossing = [a if i in written else as_codes(a) for i, a in enumerate(args)]
        if not KNOWS_BASES and torch.compiler.is_compiling():
            views.write_in_copies(overload, written, crossing)
        else:
            overload(*crossing)

    return run


def new_like(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """A contiguous output of the same shape, in half the time of `new_empty`."""
    return torch.empty_like(tensor, dtype=dtype, memory_format=torch.contiguous_format)


def new_output(
    beside: Tensor, shape: Sequence[int], dtype: torch.dtype, has_unwritten: bool
) -> Tensor:
    """What the library leaves unwritten is 0. It is not cleared in place, since under PyTorch 2.11
    a compiled autograd Function that returns such a tensor gets a gradient of 0."""
    return (beside.new_zeros if has_unwritten else beside.new_empty)(shape, dtype=dtype)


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
    schema: str, overload_name: str, kernel: Callable[..., None], fake: Callable[..., None]
) -> Any:  # noqa: ANN401
    name, arguments = schema.split("(", 1)
    full_name = f"{name}.{overload_name}"
    _library.define(f"{full_name}({arguments}", tags=[torch.Tag.pt2_compliant_tag])
    for device in ("CPU", "CUDA"):
        _library.impl(full_name, kernel, device)
    overload = getattr(getattr(torch.ops.quantkernels, name), overload_name)
    torch.library.register_fake(overload, fake, lib=_library)
    return overload


def as_codes(argument: Any) -> Any:  # noqa: ANN401
    """8-bit inputs cross an operator as uint8, which all of PyTorch's machinery can handle."""
    if isinstance(argument, Tensor) and (
        argument.dtype in FORMAT_OF or argument.dtype in BYTE_SCALES
    ):
        return argument.resolve_neg().view(torch.uint8)
    return argument


def _refuse_gradients(name: str, args: tuple[Any, ...], outputs: list[Tensor]) -> None:
    """A `Call` detaches its inputs, but an exported program keeps no `Call`."""
    flat = (
        one for arg in args for one in (arg if type(arg) is list else (arg,)) if one is not None
    )
    if sources := [one for one in flat if isinstance(one, Tensor) and one.requires_grad]:
        for output in outputs:
            output.copy_(without_backward(name, output.detach(), sources))
