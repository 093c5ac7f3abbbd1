"""Scaled GEMM, also batched or grouped for MoE."""

from torch import Tensor

from quantkernels import _operators
from quantkernels._core.arguments import WIDENED_TYPE, DType, read_flag, read_real_type
from quantkernels._core.call import Call
from quantkernels._core.quantized import Operand
from quantkernels._formats import GEMM_OUT_TYPES


def gemm(
    a: Operand,
    b: Operand,
    *,
    bias: Tensor | None = None,
    out_dtype: DType | None = None,
    out: Tensor | None = None,
    group_offsets: Tensor | None = None,
    row_counts: Tensor | None = None,
    accumulate: bool = False,
    fast_accumulate: bool = False,
    batch_invariant: bool = False,
    allow_tf32: bool = False,
) -> Tensor:
    """Computes `a @ b.mT + bias`. It has no backward.

    A third axis is a batch of separate products, so for a linear layer flatten a's leading axes
    into M first, as `quantkernels.nn.Linear` does.

    The operands are both FP8, both of one type (int8, fp16, bf16, fp32 or fp64), or a 16-bit `a`
    with an e4m3 or int8 `b`. Scales are fp32, fp16 or bf16, in blocks of 0 (all), 32, 64 or 128
    along either axis, or of one row.

    Args:
        a: [M, K], or [G, M, K] for a batch.
        b: [N, K], or [G, N, K] for one matrix per batch entry or group.
        bias: [N] or [G, N], in the output's type or, for a 16-bit output, fp32.
        out_dtype: fp32, fp16 or bf16; int32 for int8 without scales; fp64 for fp64. By default
            a's type; for an 8-bit a, bf16, or fp32 in a build without bf16.
        out: Takes the result, and decides its type. Its last stride is 1.
        group_offsets: int32 or int64 [G + 1], for MoE. Rows `group_offsets[g]:group_offsets[g + 1]`
            of a use `b[g]`.
        row_counts: int32 or int64 [G], for a batch. Only each entry's first rows are computed.
        accumulate: Adds to `out` instead of overwriting it.
        fast_accumulate: Skips FP8 accumulator promotion, and may exceed the error bounds.
        batch_invariant: Makes each row's bits independent of M and of the other rows.
        allow_tf32: Allows fp32 operands to be rounded to tf32.

    Returns:
        [M, N] or [G, M, N]. Rows in no group are left as they are in `out`, or else are 0.
    """
    call = Call("gemm")
    a_parts, b_parts = call.operand("a", a), call.operand("b", b)
    accumulate = read_flag("gemm: accumulate", accumulate)
    if out_dtype is not None:
        out_dtype = read_real_type("gemm: out_dtype", out_dtype, GEMM_OUT_TYPES)
    if out is not None:
        out = call.out(out, out_dtype)
    elif accumulate:
        raise ValueError("gemm: accumulate is set, but out is missing; give it a tensor")
    else:
        rows, columns = a_parts[0], b_parts[0]
        if out_dtype is None:
            out_dtype = rows.dtype if a_parts[3] is None else WIDENED_TYPE
        # With a wrong rank nothing is allocated, and the library names the operand.
        has_axes = rows.dim() in (2, 3) and columns.dim() in (2, 3)
        shape = (*rows.shape[:-1], columns.shape[-2]) if has_axes else (0, 0)
        out = rows.new_empty(shape, dtype=out_dtype)
        if group_offsets is not None or row_counts is not None:
            out.zero_()
    _operators.gemm(
        call,
        a_parts,
        b_parts,
        (out, None, None, None, None),
        bias,
        call.optional("group_offsets", group_offsets),
        call.optional("row_counts", row_counts),
        accumulate,
        fast_accumulate,
        batch_invariant,
        allow_tf32,
    )
    return call.result(out)
