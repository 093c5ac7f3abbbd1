"""Attention forward."""

from typing import Literal, TypedDict, Unpack, overload

import torch
from torch import Tensor

from quantkernels import _native
from quantkernels._arguments import (
    WIDENED_TYPE,
    DType,
    read_flag,
    read_number,
    read_real_type,
    read_word,
)
from quantkernels._call import Call
from quantkernels._operator import Launch, operator
from quantkernels._quantized import Quantized


class _Options(TypedDict, total=False):
    causal: bool
    alignment: str
    softmax_scale: float | None
    out_dtype: DType | None


Operand = Quantized | Tensor


@overload
def attention(
    q: Operand,
    k: Operand,
    v: Operand,
    *,
    return_lse: Literal[False] = False,
    **options: Unpack[_Options],
) -> Tensor: ...
@overload
def attention(
    q: Operand, k: Operand, v: Operand, *, return_lse: Literal[True], **options: Unpack[_Options]
) -> tuple[Tensor, Tensor]: ...
@overload
def attention(
    q: Operand, k: Operand, v: Operand, *, return_lse: bool, **options: Unpack[_Options]
) -> Tensor | tuple[Tensor, Tensor]: ...
def attention(
    q: Operand,
    k: Operand,
    v: Operand,
    *,
    causal: bool = False,
    alignment: str = "bottom_right",
    softmax_scale: float | None = None,
    out_dtype: DType | None = None,
    return_lse: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """Computes `softmax(softmax_scale * q @ k.T) @ v` for each head. It has no backward.

    The operands have one type: fp32, fp16, bf16 or e4m3. e4m3 may be scaled per tensor, per head
    (block `(0, 0, 1, 0)` or `(1, 0, 1, 0)`) or per 128 tokens and head (`(1, 128, 1, 0)`).

    Args:
        q: [batch, queries, heads, head size]
        k: [batch, keys, kv heads, head size], where kv heads divide heads
        v: [batch, keys, kv heads, value size]
        causal: Hides the keys past each query's diagonal. A row that sees none gives 0.
        alignment: "bottom_right" puts the last query level with the last key, and "top_left" the
            first with the first.
        softmax_scale: By default 1 / sqrt(head size).
        out_dtype: By default q's type; for e4m3, bf16, or fp32 in a build without bf16.
        return_lse: Also returns each row's log-sum-exp, as fp32 [batch, heads, queries].

    Returns:
        The output [batch, queries, heads, value size], or that and the log-sum-exp.
    """
    call = Call("attention")
    q_parts, k_parts, v_parts = call.operand("q", q), call.operand("k", k), call.operand("v", v)
    if out_dtype is None:
        out_dtype = q_parts[0].dtype if q_parts[3] is None else WIDENED_TYPE
    if softmax_scale is not None:
        softmax_scale = read_number("attention: softmax_scale", softmax_scale)
    corner = read_word("attention: alignment", alignment)
    if corner not in ("bottom_right", "top_left"):
        raise ValueError(f"attention: alignment is {alignment!r}; use bottom_right or top_left")
    outputs = _attention(
        call,
        *q_parts,
        *k_parts,
        *v_parts,
        read_flag("attention: causal", causal),
        corner == "top_left",
        softmax_scale,
        read_real_type("attention: out_dtype", out_dtype),
        read_flag("attention: return_lse", return_lse),
    )
    out = call.result(outputs[0])
    return (out, call.result(outputs[1])) if return_lse else out


@operator(
    "attention(Tensor q, Tensor? q_scales, int[]? q_block, str? q_dtype,"
    " Tensor k, Tensor? k_scales, int[]? k_block, str? k_dtype,"
    " Tensor v, Tensor? v_scales, int[]? v_block, str? v_dtype,"
    " bool causal, bool top_left, float? softmax_scale, ScalarType out_dtype, bool return_lse)"
    " -> Tensor[]"
)
def _attention(
    launch: Launch,
    q: Tensor,
    q_scales: Tensor | None,
    q_block: list[int] | None,
    q_dtype: str | None,
    k: Tensor,
    k_scales: Tensor | None,
    k_block: list[int] | None,
    k_dtype: str | None,
    v: Tensor,
    v_scales: Tensor | None,
    v_block: list[int] | None,
    v_dtype: str | None,
    causal: bool,
    top_left: bool,
    softmax_scale: float | None,
    out_dtype: torch.dtype,
    return_lse: bool,
) -> list[Tensor]:
    # With a wrong rank nothing is allocated, and the library names the operand.
    has_axes = q.dim() == v.dim() == 4
    batch, queries, heads, _ = q.shape if has_axes else (0, 0, 0, 0)
    out = q.new_empty(batch, queries, heads, v.shape[3] if has_axes else 0, dtype=out_dtype)
    lse = q.new_empty(batch, heads, queries, dtype=torch.float32) if return_lse else None
    launch(
        _native.attention,
        (q, q_scales, q_block, q_dtype),
        (k, k_scales, k_block, k_dtype),
        (v, v_scales, v_block, v_dtype),
        out,
        lse,
        causal,
        top_left,
        softmax_scale,
    )
    return [out] if lse is None else [out, lse]
