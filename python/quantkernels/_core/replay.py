"""Makes a module's launches again without the Python that led to them, which costs several times
more. A decoding step is short enough for that to set a model's speed."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, cast

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from quantkernels import _native
from quantkernels._core.operator import RECORDED, Launch
from quantkernels._core.private import is_observed, own_tensors
from quantkernels._core.quantized import Operand, Quantized, assemble

_Result = TypeVar("_Result", bound=Operand)
_Given = tuple[Tensor | None, ...]
_PLAIN = (Tensor, torch.nn.Parameter)


def may_replay() -> bool:
    """Whether nothing needs to see a call's operations."""
    return not (is_dynamo_compiling() or torch.is_grad_enabled() or is_observed())


class _Layout(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype


class _Recording(NamedTuple):
    launches: _native.Replay
    written: list[_Layout]
    """The result's tensors come first."""
    quantized: tuple[tuple[int, ...], str, int | None] | None
    """The result's block, type and rotation, if it has them."""

    def replay(self, beside: Tensor, given: _Given) -> Operand | None:
        new = beside.new_empty_strided
        written = [new(shape, strides, dtype=dtype) for shape, strides, dtype in self.written]
        if not self.launches.run(given, written):
            return None
        if self.quantized is None:
            return written[0]
        block, dtype, hadamard = self.quantized
        return assemble(written[0], written[1], block, dtype, hadamard=hadamard)


class Replayer:
    """Records the second of some like calls in a row, and replays it for the rest.

    A replay reads the module's tensors as they are then, and the library plans each launch anew.
    """

    def __init__(self) -> None:
        # One value, as threads share it: the latest call's key, and whether and how it is recorded.
        self._latest: tuple[object, bool, _Recording | None] = None, False, None

    def __reduce__(self) -> tuple[Any, ...]:
        return Replayer, ()

    def __call__(
        self,
        module: torch.nn.Module,
        compute: Callable[[Any], _Result],
        x: Operand,
        settings: object,
    ) -> _Result:
        """`compute(x)`, which must write all of what it allocates, and by the library alone.

        `settings` are whatever else it depends on, beside the module's own tensors.
        """
        given: _Given
        if type(x) is Tensor:
            first, given = x, (x, *own_tensors(module))
        elif type(x) is Quantized:
            first, settings = x.values, (settings, x.dtype, x.block, x.hadamard)
            given = (first, x.scales, x.zero_points, x.tensor_scale, x.cu_seqlens)
            given += own_tensors(module)
        else:
            return compute(x)

        key = settings, first.shape
        latest, was_tried, recording = self._latest
        if key == latest:
            if not was_tried:
                result, recording = _record(compute, x, given)
                self._latest = key, True, recording
                return result
            if recording is None:
                return compute(x)
            if (replayed := recording.replay(first, given)) is not None:
                return cast("_Result", replayed)
        self._latest = key, False, None
        return compute(x)


def _record(
    compute: Callable[[Any], _Result], x: Operand, given: _Given
) -> tuple[_Result, _Recording | None]:
    launches: list[Launch] = []
    token = RECORDED.set(launches)
    try:
        result = compute(x)
    finally:
        RECORDED.reset(token)
    return result, _recording_of(launches, x, given, result) if launches else None


def _recording_of(
    launches: list[Launch], x: Operand, given: _Given, result: Operand
) -> _Recording | None:
    """None where PyTorch had a part in the result, such as a cast or a copy."""
    tensors = [tensor for tensor in given if tensor is not None]
    x_scales = x.scales if isinstance(x, Quantized) else None
    if any(type(t) not in _PLAIN or not (t is x_scales or t.is_contiguous()) for t in tensors):
        return None
    # The launches keep their tensors alive, so an address names one.
    bases = {t.data_ptr(): index for index, t in enumerate(given) if t is not None and t.numel()}
    if len(bases) != sum(t.numel() > 0 for t in tensors):
        return None

    results = [result.values, result.scales] if isinstance(result, Quantized) else [result]
    outputs = {t.data_ptr(): t for launch in launches for t in launch.outputs}
    if any(t.data_ptr() not in outputs for t in results) or 0 in outputs or outputs.keys() & bases:
        return None
    written = {t.data_ptr(): t for t in results}
    written |= {address: t for address, t in outputs.items() if address not in written}
    bases |= {address: len(given) + index for index, address in enumerate(written)}

    steps = []
    for launch in launches:
        if any(isinstance(s, Tensor) and s.data_ptr() not in bases for s in launch.slots):
            return None
        slots = tuple(
            _native.View(s, bases[s.data_ptr()]) if isinstance(s, Tensor) else s
            for s in launch.slots
        )
        steps.append((launch.function, launch.operation, slots))
    views = tuple(None if t is None else _native.View(t, index) for index, t in enumerate(given))
    return _Recording(
        _native.Replay(views, steps),
        [_Layout(tuple(t.shape), t.stride(), t.dtype) for t in written.values()],
        (result.block, result.dtype, result.hadamard) if isinstance(result, Quantized) else None,
    )
