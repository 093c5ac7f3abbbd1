"""One GEMM of an input with several weights, such as Q's, K's and V's."""

from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from quantkernels._core.operator import as_codes
from quantkernels._core.private import is_observed, storage_at
from quantkernels._core.quantized import Operand, Quantized, assemble
from quantkernels._core.rotation import require_same_rotation
from quantkernels._formats import STORAGE
from quantkernels._ops.gemm import gemm


def joint_gemm(
    a: Operand,
    weights: Sequence[Quantized],
    biases: list[Tensor],
    activation: str | None,
    out_dtype: torch.dtype,
) -> Tensor:
    """`gemm` with the weights stacked along N. With an activation they are the gate and up rows.

    They share a format, and no scale spans two. Parts that do not `lie_end_to_end` are copied.
    """
    b = weights[0]
    require_same_rotation("gemm", a, b)
    values, scales = [each.values for each in weights], [each.scales for each in weights]
    zero_points = [each.zero_points for each in weights if each.zero_points is not None]
    # Only a real tensor tells where it lies, so a tracer gets an operator.
    is_traced = is_dynamo_compiling() or is_observed()
    a_parts = [a.values, a.scales] if isinstance(a, Quantized) else [a]
    multiply: Callable[..., Tensor] = _operator if is_traced else _multiply
    return multiply(
        *([as_codes(part) for part in parts] for parts in (a_parts, values, scales)),
        zero_points,
        biases,
        *(_form_of(a) if isinstance(a, Quantized) else ([], "", a.dtype)),
        *_form_of(b),
        activation,
        out_dtype,
    )


def lie_end_to_end(parts: Sequence[Tensor]) -> bool:
    """Whether their memory is that of one dense tensor, divided along its first axis."""
    return all(
        one.is_contiguous()
        and other.is_contiguous()
        and (one.dtype, one.shape[1:]) == (other.dtype, other.shape[1:])
        and one.data_ptr() + one.nbytes == other.data_ptr()
        for one, other in pairwise(parts)
    )


def laid_end_to_end(parts: Sequence[Tensor]) -> list[Tensor]:
    """Copies. Each has a storage of its own: savers refuse, drop or repeat views that share one."""
    memory = torch.cat([as_codes(part) for part in parts]).untyped_storage()
    bounds = pairwise(accumulate((part.nbytes for part in parts), initial=0))
    return [
        part.new_empty(0).set_(memory[begin:end]).view(part.shape)
        for part, (begin, end) in zip(parts, bounds, strict=True)
    ]


def _form_of(operand: Quantized) -> tuple[list[int], str, torch.dtype]:
    return list(operand.block), operand.dtype, operand.scales.dtype


def _stacked(parts: list[Tensor]) -> Tensor:
    """Valid while the parts live."""
    if storage_at is None or not lie_end_to_end(parts):
        return torch.cat(parts)
    first = parts[0]
    memory = storage_at(first.data_ptr(), first.device, sum(part.nbytes for part in parts))
    return first.new_empty(0).set_(memory).view(-1, *first.shape[1:])


def _multiply(
    a_parts: list[Tensor],
    values: list[Tensor],
    scales: list[Tensor],
    zero_points: list[Tensor],
    biases: list[Tensor],
    a_block: list[int],
    a_format: str,
    a_scale_type: torch.dtype,
    b_block: list[int],
    b_format: str,
    b_scale_type: torch.dtype,
    activation: str | None,
    out_dtype: torch.dtype,
) -> Tensor:
    """Codes come as uint8. A plain `a` is one part."""
    a: Operand = a_parts[0]
    if a_format:
        codes = a_parts[0].view(STORAGE[a_format])
        a = assemble(codes, a_parts[1].view(a_scale_type), tuple(a_block), a_format)
    b = assemble(
        _stacked(values).view(STORAGE[b_format]),
        _stacked(scales).view(b_scale_type),
        tuple(b_block),
        b_format,
        zero_points=_stacked(zero_points) if zero_points else None,
    )
    bias, gate = _stacked(biases) if biases else None, "first" if activation else None
    return gemm(a, b, bias=bias, activation=activation, gate=gate, out_dtype=out_dtype)


_operator = torch.library.custom_op("quantkernels::joint_gemm", _multiply, mutates_args=())


@_operator.register_fake
def _(a_parts: list[Tensor], values: list[Tensor], *others: Any) -> Tensor:  # noqa: ANN401
    *_, activation, out_dtype = others
    columns = sum(part.shape[0] for part in values) // (2 if activation else 1)
    return a_parts[0].new_empty(a_parts[0].shape[0], columns, dtype=out_dtype)
