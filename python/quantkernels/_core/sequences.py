"""Keeps a varlen operand with the `cu_seqlens` that it was quantised with."""

import math

import torch
from torch import Tensor
from torch.compiler import is_compiling

from quantkernels._core.call import Call
from quantkernels._core.private import version_of
from quantkernels._core.quantized import Operand, Quantized, replaced


def keep_sequences(operand: Quantized, cu_seqlens: Tensor | None) -> Quantized:
    """Gives a new operand a copy, since the caller may refill its tensor for the next batch."""
    if cu_seqlens is not None:
        operand.cu_seqlens = cu_seqlens.clone()
        if not is_compiling():
            operand._origin = cu_seqlens, version_of(cu_seqlens)
    return operand


def is_varlen(operand: Operand) -> bool:
    return isinstance(operand, Quantized) and operand.cu_seqlens is not None


def read_sequences(
    call: Call, name: str, given: Tensor | None, operands: dict[str, Operand]
) -> tuple[Tensor | None, list[Operand]]:
    """The one `cu_seqlens` to read these operands with, and the operands.

    Where they and `given` differ, the call is refused, or if only the device can tell, an operand
    comes back with NaN for its scales.
    """
    starts, owner = call.optional(name, given), None
    checked = []
    for label, operand in operands.items():
        if isinstance(operand, Quantized) and operand.cu_seqlens is not None:
            own = call.tensor(f"{label}.cu_seqlens", operand.cu_seqlens)
            if starts is not None and not _is_known_equal(operand, starts, owner):
                message = f"{label}.cu_seqlens differs from {name}; quantise {label} with that"
                operand = _require_equal(call, operand, own, starts, message)
            if owner is None:
                starts, owner, name = own, operand, f"{label}.cu_seqlens"
        checked.append(operand)
    if starts is not None and starts.shape == (2,):
        checked = [
            _require_aligned(call, label, operand, starts)
            for label, operand in zip(operands, checked, strict=True)
        ]
    return starts, checked


def _is_known_equal(operand: Quantized, starts: Tensor, owner: Quantized | None) -> bool:
    """Whether the operand has `starts`, which are the caller's or else `owner`'s."""
    if operand.cu_seqlens is starts:
        return True
    if is_compiling() or starts.is_cpu or operand._origin is None:
        return False
    source, version = operand._origin
    # Writes to an inference tensor are not counted, and nor are those before a graph's replay.
    if version is None or torch.cuda.is_current_stream_capturing():
        return False
    if source is starts:
        return version == version_of(starts)
    origin = None if owner is None else owner._origin
    return origin is not None and source is origin[0] and version == origin[1]


def _require_aligned(call: Call, label: str, operand: Operand, starts: Tensor) -> Operand:
    """A lone sequence's scales have the shape of plain ones, whose blocks start at token 0."""
    if not isinstance(operand, Quantized) or operand.cu_seqlens is not None:
        return operand
    block = operand.block[0] if len(operand.block) == 3 else 0
    if block <= 1 or operand.scales.shape[:1] != ((operand.shape[0] - 1) // block + 1,):
        return operand
    message = f"the sequence starts inside one of {label}'s blocks; quantise it with cu_seqlens"
    return _require_equal(call, operand, starts[0] // block * block, starts[0], message)


def _require_equal(call: Call, operand: Quantized, a: Tensor, b: Tensor, message: str) -> Quantized:
    can_look = call.is_direct and a.is_cpu
    if a.shape != b.shape or (can_look and not torch.equal(a, b)):
        raise ValueError(f"{call.operation}: {message}")
    if can_look:
        return operand
    scales = torch.where((a == b).all(), operand.scales, math.nan)
    return replaced(operand, scales=scales, proxy=None)
