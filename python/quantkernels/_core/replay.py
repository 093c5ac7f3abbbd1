"""Makes a function's launches again without the Python that led to them, which costs several times
more. A decoding step or a short prompt is brief enough for that to set a model's speed."""

import atexit
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any, NamedTuple, TypeVar, cast

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from quantkernels import _native
from quantkernels._core.call import PLAIN_CLASSES
from quantkernels._core.private import is_observed
from quantkernels._core.quantized import Operand, Quantized, assemble
from quantkernels._core.recording import RECORDED, Launch

_Result = TypeVar("_Result", bound=Operand | None)
# A step of a model needs about ten, and those of attention serve only that step.
_MOST_RECORDINGS = 1024


def may_replay() -> bool:
    """Whether nothing needs to see a call's operations."""
    return not (is_dynamo_compiling() or torch.is_grad_enabled() or is_observed())


class _Recording(NamedTuple):
    launches: _native.Replay
    allocations: list[tuple[tuple[int, ...], tuple[int, ...], torch.dtype]]
    """Each new tensor's shape, strides and type. The result's come first."""
    as_result: Callable[[list[Tensor]], Any]

    def replay(self, beside: Tensor, bases: _native.Bases) -> Any:  # noqa: ANN401
        new = beside.new_empty_strided
        tensors = [new(shape, strides, dtype=dtype) for shape, strides, dtype in self.allocations]
        self.launches.run(bases, tensors)
        return self.as_result(tensors)


# A kind of call that was seen once has True, and one that cannot be recorded has False.
_recordings: dict[object, _Recording | bool] = {}
# Otherwise they outlive the extension, and nanobind reports them as leaks.
atexit.register(_recordings.clear)


def replayed(
    compute: Callable[..., _Result],
    inputs: tuple[Operand | None, ...],
    held: Sequence[Tensor | None],
    settings: object,
) -> _Result:
    """`compute(*inputs)`. The second call of a kind is recorded, and the later ones replay it.

    So a model's layers share their recordings. The library still plans each launch anew.

    Args:
        compute: Writes by the library alone: all of what it allocates, and any new, empty inputs.
        inputs: The first is on the result's device.
        held: The other tensors that it reads.
        settings: All else that decides what it does, its own identity included. It is hashed.
    """
    given: list[Any] = []
    for x in inputs:
        if type(x) is Quantized:
            given += x.values, x.scales, x.zero_points, x.tensor_scale, x.cu_seqlens
            settings = settings, len(given), x.dtype, x.block, x.hadamard
        else:
            given.append(x)
    given += held
    bases = _native.Bases.of(given, PLAIN_CLASSES)
    if bases is None:
        return compute(*inputs)

    kind = settings, bases.signature()
    known = _recordings.get(kind)
    if type(known) is _Recording:
        return cast("_Result", known.replay(given[0], bases))
    if not known:
        if len(_recordings) >= _MOST_RECORDINGS:
            _recordings.clear()
        _recordings[kind] = known is None
        return compute(*inputs)
    launches: list[Launch | None] = []
    token = RECORDED.set(launches)
    try:
        result = compute(*inputs)
    finally:
        RECORDED.reset(token)
    _recordings[kind] = _recording_of(launches, given, result) or False
    return result


def _recording_of(
    steps: list[Launch | None], given: list[Tensor | None], result: Operand | None
) -> _Recording | None:
    """None where PyTorch had a part in the result, such as a cast or a copy."""
    launches = [step for step in steps if step is not None]
    outputs = [tensor for launch in launches for tensor in launch.outputs]
    results, as_result = _parts_of(result)
    if (
        not launches
        or len(launches) < len(steps)
        or {*map(_span, results)} - {*map(_span, outputs)}
    ):
        return None

    bases = [*given, *results]
    spans = [range(0) if base is None else _span(base) for base in bases]
    for output in outputs:
        if not any(output.data_ptr() in span for span in spans):
            bases.append(output)
            spans.append(_span(output))

    calls = []
    for launch in launches:
        slots = list(launch.slots)
        for place, slot in enumerate(slots):
            if isinstance(slot, Tensor):
                # The launches keep their tensors alive, so only those that overlap share addresses.
                owners = [index for index, span in enumerate(spans) if slot.data_ptr() in span]
                if len(owners) != 1:
                    return None
                slots[place] = _native.View(slot, owners[0], slot.data_ptr() - spans[owners[0]][0])
        calls.append((launch.function, launch.operation, tuple(slots)))
    new = cast("list[Tensor]", bases[len(given) :])
    allocations = [(tuple(tensor.shape), tensor.stride(), tensor.dtype) for tensor in new]
    return _Recording(_native.Replay(calls), allocations, as_result)


def _parts_of(result: Operand | None) -> tuple[list[Tensor], Callable[[list[Tensor]], object]]:
    """Its tensors, and how to make its like from others."""
    if result is None:
        return [], lambda _: None
    if isinstance(result, Tensor):
        return [result], itemgetter(0)
    block, dtype, hadamard = result.block, result.dtype, result.hadamard
    return [result.values, result.scales], (
        lambda parts: assemble(parts[0], parts[1], block, dtype, hadamard=hadamard)
    )


def _span(tensor: Tensor) -> range:
    """The addresses from its first byte to its last."""
    last = sum(
        (size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True)
    )
    size = (last + 1) * tensor.element_size() if tensor.numel() else 0
    return range(tensor.data_ptr(), tensor.data_ptr() + size)
