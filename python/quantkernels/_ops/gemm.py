"""Scaled GEMM, also batched or grouped for MoE."""

from collections.abc import Sequence
from typing import TypedDict, Unpack, overload

from torch import Tensor

from quantkernels import _operators
from quantkernels._core.arguments import WIDENED_TYPE, Block, DType, read_flag, read_real_type
from quantkernels._core.call import Call
from quantkernels._core.operator import new_output
from quantkernels._core.quantized import Operand, Quantized
from quantkernels._core.rotation import require_same_rotation
from quantkernels._core.scales import new_scales, read_scaling, swapped
from quantkernels._formats import FORMAT_OF, GEMM_OUT_TYPES


class _Options(TypedDict, total=False):
    bias: Tensor | None
    activation: str | None
    gate: str | None
    out_dtype: DType | None
    out: Tensor | None
    group_offsets: Tensor | None
    row_counts: Tensor | None
    k_order: Tensor | None
    k_offsets: Tensor | None
    accumulate: bool
    fast_accumulate: bool
    batch_invariant: bool
    allow_tf32: bool


@overload
def gemm(
    a: Operand,
    b: Operand,
    *,
    out_block: None = None,
    out_scale: None = None,
    **options: Unpack[_Options],
) -> Tensor: ...
@overload
def gemm(
    a: Operand,
    b: Operand,
    *,
    out_block: Sequence[int] | int,
    out_scale: Tensor | float | None = None,
    **options: Unpack[_Options],
) -> Quantized: ...
@overload
def gemm(
    a: Operand,
    b: Operand,
    *,
    out_block: None = None,
    out_scale: Tensor | float,
    **options: Unpack[_Options],
) -> Quantized: ...
def gemm(
    a: Operand,
    b: Operand,
    *,
    bias: Tensor | None = None,
    activation: str | None = None,
    gate: str | None = None,
    out_dtype: DType | None = None,
    out_block: Block = None,
    out_scale: Tensor | float | None = None,
    out: Tensor | None = None,
    group_offsets: Tensor | None = None,
    row_counts: Tensor | None = None,
    k_order: Tensor | None = None,
    k_offsets: Tensor | None = None,
    accumulate: bool = False,
    fast_accumulate: bool = False,
    batch_invariant: bool = False,
    allow_tf32: bool = False,
) -> Operand:
    """Computes `activation(a @ b.mT + bias)`. It has no backward.

    A third axis is a batch of separate products, so for a linear layer flatten a's leading axes
    into M first, as `quantkernels.nn.Linear` does.

    The operands are both FP8, or both of one type (int8, fp16, bf16, fp32 or fp64). Or `b` is
    narrower: e4m3 or int8 under a 16-bit `a`, and int4 or e2m1 under a 16-bit, e4m3 or int8 `a`.
    Such a `b` may have zero points and a tensor scale. Scales are fp32, fp16, bf16, e4m3 or e8m0,
    in blocks of 0 (all), 32, 64 or 128 along either axis, or of one row. A 4-bit `b` may also have
    blocks of 16 along K.

    Args:
        a: [M, K], or [G, M, K] for a batch.
        b: [N, K], or [G, N, K] for one matrix per batch entry or group.
        bias: [N] or [G, N], in the output's type or fp32; for an 8-bit output fp32, fp16 or bf16.
        activation: "silu", "gelu" or "gelu_tanh"; with a gate also gpt-oss's "clamped_swiglu".
        gate: "first" or "interleaved", where b's gate rows lie among its up rows. The output is
            then `activation(gate) * up`, and has N / 2 columns.
        out_dtype: fp32, fp16, bf16, FP8 or int8; int32 for int8 without scales; fp64 for fp64. By
            default a's type; for an 8-bit a, bf16, or fp32 in a build without bf16.
        out_block: For an 8-bit output, `(1, 128)` computes a scale for each such block. With
            `out_scale`, the block that each of those covers.
        out_scale: For an 8-bit output, fp32 scales to use as they are; one without `out_block`.
        out: Takes the result, and decides its type. Its last stride is 1.
        group_offsets: int32 or int64 [G + 1], for MoE. Rows `group_offsets[g]:group_offsets[g + 1]`
            of a use `b[g]`.
        row_counts: int32 or int64 [G], for a batch. Only each entry's first rows are computed.
        k_order: int32 or int64 [K] or [G, K], for a 16-bit `a` with a narrower `b`. The product is
            that of `a[..., k_order]`, as GPTQ's activation order needs.
        k_offsets: int32 or int64 [G + 1], for the experts' weight gradient. `out[g]` sums over
            `k_offsets[g]:k_offsets[g + 1]`. If scales change along K, each offset is K or a
            multiple of 128.
        accumulate: Adds to `out` instead of overwriting it.
        fast_accumulate: Skips FP8 accumulator promotion, and may exceed the error bounds.
        batch_invariant: Makes each row's bits independent of M and of the other rows.
        allow_tf32: Allows fp32 operands to be rounded to tf32.

    Returns:
        [M, N] or [G, M, N], which is a Quantized with `out_block` or `out_scale`. Rows in no group
        are left as they are in `out`, or else are 0; their computed scales are 1.
    """
    call = Call("gemm")
    a_parts, b_parts = call.extended_operand("a", a), call.extended_operand("b", b)
    require_same_rotation("gemm", a, b)
    accumulate = read_flag("gemm: accumulate", accumulate)
    if out_dtype is not None:
        out_dtype = read_real_type("gemm: out_dtype", out_dtype, GEMM_OUT_TYPES)
    k_offsets = call.optional("k_offsets", k_offsets)
    has_idle_rows = group_offsets is not None or row_counts is not None
    if out is not None:
        out = call.out(out, out_dtype)
        out_dtype = out.dtype
    elif accumulate:
        raise ValueError("gemm: accumulate is set, but out is missing; give it a tensor")
    elif out_dtype is None:
        out_dtype = a_parts[0].dtype if a_parts[3] is None else WIDENED_TYPE
    form = FORMAT_OF.get(out_dtype)
    if out is None:
        rows, columns = a_parts[0], b_parts[0]
        # With a wrong rank nothing is allocated, and the library names the operand.
        has_axes = rows.dim() in (2, 3) and columns.dim() in (2, 3)
        shape = (*rows.shape[:-1], columns.shape[-2] // (2 if gate else 1)) if has_axes else (0, 0)
        if k_offsets is not None:
            shape = (max(k_offsets.numel() - 1, 0), *shape[-2:])
        out = new_output(
            rows, shape, out_dtype if form is None else call.storage(form), has_idle_rows
        )
    block = given = computed = None
    if out_block is not None or out_scale is not None:
        if form is None:
            name = "out_block" if out_scale is None else "out_scale"
            raise ValueError(
                f"gemm: {name} is given, but the output is {out_dtype}; set an 8-bit out_dtype"
            )
        block, given, _ = read_scaling(call, "out_", out, out_block, out_scale, None)
        computed = _new_scales(out, block, has_idle_rows) if given is None else None
    _operators.gemm(
        call,
        a_parts,
        b_parts,
        (out, given, computed, block, form),
        bias,
        call.optional("group_offsets", group_offsets),
        call.optional("row_counts", row_counts),
        accumulate,
        fast_accumulate,
        batch_invariant,
        allow_tf32,
        activation,
        gate,
        given is not None,
        k_order,
        k_offsets,
    )
    scales = computed if given is None else given
    if scales is None or block is None or form is None:
        return call.result(out if out.dtype == out_dtype else out.view(out_dtype))
    return call.quantized(out, scales, block, form)


def _new_scales(out: Tensor, block: list[int], has_unused: bool) -> Tensor:
    """Column-major, which the next GEMM reads fastest."""
    if out.dim() < 2:  # The library names the fault.
        return new_scales(out, block, None)
    return new_scales(out.mT, swapped(block), None, has_unused=has_unused).mT
