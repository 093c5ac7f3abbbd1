"""Attention's two operators. The first has few arguments, because each costs time to pass."""

import torch
from torch import Tensor

from quantkernels import _native
from quantkernels._core.operator import Launch, operator

_OPERANDS = (
    "Tensor q, Tensor? q_scales, int[]? q_block, str? q_dtype,"
    " Tensor k, Tensor? k_scales, int[]? k_block, str? k_dtype,"
    " Tensor v, Tensor? v_scales, int[]? v_block, str? v_dtype,"
    " bool causal, bool top_left, float? softmax_scale"
)


@operator(f"attention({_OPERANDS}, ScalarType out_dtype, bool return_lse) -> Tensor[]")
def plain_attention(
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


@operator(
    f"attention_into({_OPERANDS},"
    " Tensor(a!) result, Tensor? result_scales, int[]? result_block, str? result_dtype,"
    " Tensor(b!)? lse, Tensor? cu_seqlens_q, Tensor? cu_seqlens_k, Tensor? kv_lengths,"
    " Tensor? page_table, SymInt max_seqlen_q, SymInt max_seqlen_k, SymInt window_left,"
    " SymInt window_right, float softcap, Tensor? bias, Tensor? alibi_slopes, Tensor? sinks,"
    " Tensor? k_mean, bool batch_invariant, bool fast_accumulate) -> ()"
)
def attention_into(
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
    result: Tensor,
    result_scales: Tensor | None,
    result_block: list[int] | None,
    result_dtype: str | None,
    lse: Tensor | None,
    cu_seqlens_q: Tensor | None,
    cu_seqlens_k: Tensor | None,
    kv_lengths: Tensor | None,
    page_table: Tensor | None,
    max_seqlen_q: int,
    max_seqlen_k: int,
    window_left: int,
    window_right: int,
    softcap: float,
    bias: Tensor | None,
    alibi_slopes: Tensor | None,
    sinks: Tensor | None,
    k_mean: Tensor | None,
    batch_invariant: bool,
    fast_accumulate: bool,
) -> None:
    launch(
        _native.attention_into,
        (q, q_scales, q_block, q_dtype),
        (k, k_scales, k_block, k_dtype),
        (v, v_scales, v_block, v_dtype),
        (result, result_scales, result_block, result_dtype),
        lse,
        causal,
        top_left,
        softmax_scale,
        (cu_seqlens_q, cu_seqlens_k, kv_lengths, page_table),
        (max_seqlen_q, max_seqlen_k),
        (window_left, window_right),
        softcap,
        (bias, alibi_slopes, sinks, k_mean),
        batch_invariant,
        fast_accumulate,
    )
