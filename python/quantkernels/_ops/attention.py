"""Attention's forward pass."""

import math
from typing import Literal, TypedDict, Unpack, cast, overload

import torch
from torch import Tensor

from quantkernels import _operators
from quantkernels._core.arguments import (
    WIDENED_TYPE,
    DType,
    read_flag,
    read_real_type,
)
from quantkernels._core.call import Call
from quantkernels._core.operator import new_output
from quantkernels._core.quantized import Operand, Quantized
from quantkernels._core.sequences import is_varlen, read_sequences
from quantkernels._formats import ATTENTION_OUT_TYPES, FORMAT_OF
from quantkernels._ops.attention_backward import Forward, Lengths, Settings, differentiable
from quantkernels._ops.dropout import NO_DROPOUT, read_dropout


class _Options(TypedDict, total=False):
    causal: bool
    window: tuple[int, int] | None
    chunk_size: int | None
    mask_alignment: str
    softmax_scale: float | None
    softcap: float | None
    bias: Tensor | None
    alibi_slopes: Tensor | None
    sinks: Tensor | None
    k_mean: Tensor | None
    cu_seqlens_q: Tensor | None
    cu_seqlens_k: Tensor | None
    max_seqlen_q: int | None
    max_seqlen_k: int | None
    q_lengths: Tensor | None
    kv_lengths: Tensor | None
    left_padding: Tensor | None
    page_table: Tensor | None
    dropout: float
    dropout_seed: Tensor | int | None
    dropout_offset: Tensor | int
    out: Tensor | None
    out_dtype: DType | None
    batch_invariant: bool
    fast_accumulate: bool


@overload
def attention(
    q: Operand,
    k: Operand,
    v: Operand,
    *,
    out_scale: None = None,
    return_lse: Literal[False] = False,
    **options: Unpack[_Options],
) -> Tensor: ...
@overload
def attention(
    q: Operand,
    k: Operand,
    v: Operand,
    *,
    out_scale: None = None,
    return_lse: Literal[True],
    **options: Unpack[_Options],
) -> tuple[Tensor, Tensor]: ...
@overload
def attention(
    q: Operand,
    k: Operand,
    v: Operand,
    *,
    out_scale: Tensor | float,
    return_lse: Literal[False] = False,
    **options: Unpack[_Options],
) -> Quantized: ...
@overload
def attention(
    q: Operand,
    k: Operand,
    v: Operand,
    *,
    out_scale: Tensor | float | None = None,
    return_lse: bool,
    **options: Unpack[_Options],
) -> Operand | tuple[Operand, Tensor]: ...
def attention(
    q: Operand,
    k: Operand,
    v: Operand,
    *,
    causal: bool = False,
    window: tuple[int, int] | None = None,
    chunk_size: int | None = None,
    mask_alignment: str = "bottom_right",
    softmax_scale: float | None = None,
    softcap: float | None = None,
    bias: Tensor | None = None,
    alibi_slopes: Tensor | None = None,
    sinks: Tensor | None = None,
    k_mean: Tensor | None = None,
    cu_seqlens_q: Tensor | None = None,
    cu_seqlens_k: Tensor | None = None,
    max_seqlen_q: int | None = None,
    max_seqlen_k: int | None = None,
    q_lengths: Tensor | None = None,
    kv_lengths: Tensor | None = None,
    left_padding: Tensor | None = None,
    page_table: Tensor | None = None,
    dropout: float = 0.0,
    dropout_seed: Tensor | int | None = None,
    dropout_offset: Tensor | int = 0,
    out: Tensor | None = None,
    out_dtype: DType | None = None,
    out_scale: Tensor | float | None = None,
    return_lse: bool = False,
    batch_invariant: bool = False,
    fast_accumulate: bool = False,
) -> Operand | tuple[Operand, Tensor]:
    """Computes `softmax(softmax_scale * q @ k.T) @ v` for each head.

    The operands have one type (fp32, fp16, bf16, e4m3, e4m3fnuz or int8), or q has 16 bits over
    8-bit k and v, or q and k are int8 with an 8- or 16-bit v. 8-bit operands may be scaled per
    tensor, head, page, 128 tokens or token.

    Autograd gives the gradients of q, k, v, the bias and the sinks, from the output and the LSE,
    unless the call has 8 bits, pages or `k_mean`. On a GPU that takes 16-bit heads up to size 256.

    Args:
        q: [batch, queries, heads, head size], or [tokens, heads, head size] if varlen.
        k: [batch, keys, kv heads, head size], where kv heads divide heads (GQA). Varlen has no
            batch axis, and a paged KV cache is [pages, page size, kv heads, head size].
        v: Like k, with a value size of its own. For MLA, a view of k's first columns.
        causal: Masks the keys past the diagonal, which `mask_alignment` places. A fully masked row
            gives 0.
        window: A sliding window: keys before and after the diagonal; -1 is unbounded.
        chunk_size: Chunked attention: a query sees only the chunk of keys that its diagonal is in.
        mask_alignment: "bottom_right" aligns a sequence's last query with its last key, and
            "top_left" the first with the first.
        softmax_scale: By default 1 / sqrt(head size).
        softcap: Turns each logit s into `softcap * tanh(s / softcap)`.
        bias: Added to the logits; broadcast to [batch, heads, queries, keys]. A boolean one masks
            the keys where it is False.
        alibi_slopes: fp32 [heads] or [batch, heads].
        sinks: fp32 [heads]: a logit that adds to the softmax's denominator alone.
        k_mean: fp32 [batch or 1, 1, kv heads, head size]: the mean subtracted from k.
        cu_seqlens_q: [batch + 1]: each sequence's first token in a varlen q, and then the end. By
            default a Quantized's own, which it must equal. Rows in no sequence are 0, with a
            log-sum-exp of -inf; in `out` they are left as they are.
        cu_seqlens_k: The same for k and v.
        max_seqlen_q: An upper bound on a sequence's queries. A tight one saves work.
        max_seqlen_k: The same for its keys.
        q_lengths: [batch]: each sequence uses its first rows of q. The rest are in no sequence.
        kv_lengths: [batch]: each sequence's keys in a KV cache, the new tokens included.
        left_padding: [batch]: how many of those keys, from the first, are masked.
        page_table: [batch, pages of a sequence]; needs `kv_lengths`. Indices are int32 or int64.
        dropout: The probability of zeroing each of the softmax's probabilities. The others are
            divided by `1 - dropout`.
        dropout_seed: An int or one int64 on the device. By default PyTorch's generator draws it.
        dropout_offset: The same. Each value gives another mask from one seed.
        out: Takes the result, and decides its type. Its last stride is 1.
        out_dtype: By default q's type; for an 8-bit q, bf16, or fp32 in a build without bf16.
        out_scale: For an 8-bit output, which is then a Quantized: one scale, or fp32 [heads].
        return_lse: Also returns each row's log-sum-exp, as fp32 [batch, heads, queries], or
            [heads, tokens] if q is varlen.
        batch_invariant: Makes a sequence's bits independent of the rest of the batch.
        fast_accumulate: Skips FP8 accumulator promotion, and may exceed the error bounds.

    Returns:
        The output, which has q's shape with v's value size, or that and the log-sum-exp.
    """
    call = Call("attention")
    if cu_seqlens_q is not None or is_varlen(q):
        cu_seqlens_q, (q,) = read_sequences(call, "cu_seqlens_q", cu_seqlens_q, {"q": q})
    if cu_seqlens_k is not None or is_varlen(k) or is_varlen(v):
        cu_seqlens_k, (k, v) = read_sequences(call, "cu_seqlens_k", cu_seqlens_k, {"k": k, "v": v})
    q_parts = call.operand("q", q, True)
    k_parts, v_parts = call.operand("k", k, True), call.operand("v", v, True)
    if out_dtype is not None:
        dtype = read_real_type("attention: out_dtype", out_dtype, ATTENTION_OUT_TYPES)
    else:
        dtype = q_parts[0].dtype if q_parts[3] is None else WIDENED_TYPE
    scales = None if out_scale is None else call.factor("out_scale", out_scale)
    shape = _out_shape(q_parts[0], v_parts[0], cu_seqlens_q is not None)
    if out is not None:
        dtype = call.out(out, None if out_dtype is None else dtype).dtype
    form = FORMAT_OF.get(dtype)
    scales, block = (None, None) if scales is None else _out_scales(scales, shape, dtype)
    has_idle_rows = cu_seqlens_q is not None or q_lengths is not None
    written = out
    if written is None:
        written = new_output(
            q_parts[0], shape, dtype if form is None else call.storage(form), has_idle_rows
        )
    plain_bias, plain_sinks = call.optional("bias", bias), call.optional("sinks", sinks)
    has_backward = len(call.sources) > 0 and not (
        form or v_parts[3] or k_parts[3] or page_table is not None or k_mean is not None
    )
    dropped = (
        read_dropout(call, dropout, None, dropout_seed, dropout_offset) if dropout else NO_DROPOUT
    )
    returns_lse = return_lse is not False and read_flag("attention: return_lse", return_lse)
    lse = None
    if returns_lse or has_backward:
        rows = *shape[:-3], shape[-2], shape[-3]
        lse = (
            written.new_full(rows, -math.inf, dtype=torch.float32)
            if has_idle_rows
            else written.new_empty(*rows, dtype=torch.float32)
        )

    _operators.attention(
        call,
        q_parts,
        k_parts,
        v_parts,
        (written, scales, None, block, form),
        lse,
        cu_seqlens_q,
        cu_seqlens_k,
        kv_lengths,
        page_table,
        max_seqlen_q,
        max_seqlen_k,
        causal,
        mask_alignment,
        window,
        softmax_scale,
        softcap,
        plain_bias,
        alibi_slopes,
        plain_sinks,
        k_mean,
        batch_invariant,
        fast_accumulate,
        q_lengths,
        left_padding,
        chunk_size,
        dropped,
    )
    if has_backward and lse is not None and not any(one is alibi_slopes for one in call.sources):
        written, lse = differentiable(
            call,
            Forward(
                *cast("tuple[Tensor, Tensor, Tensor]", (q, k, v)),
                sinks,
                bias,
                alibi_slopes,
                written,
                lse,
            ),
            Lengths(cu_seqlens_q, cu_seqlens_k, q_lengths, kv_lengths, left_padding),
            Settings(
                max_seqlen_q,
                max_seqlen_k,
                causal,
                mask_alignment,
                window,
                chunk_size,
                softmax_scale,
                softcap,
            ),
            dropped,
        )
        return (written, lse) if returns_lse else written

    # This names the call to whoever asks it for a gradient.
    call.operation = "attention with 8 bits, pages, k_mean or learned ALiBi slopes"
    output: Operand
    if scales is None or block is None or form is None:
        output = call.result(written if written.dtype == dtype else written.view(dtype))
    else:
        output = call.quantized(written, scales, block, form)
    return output if lse is None or not returns_lse else (output, call.result(lse))


def _out_shape(q: Tensor, v: Tensor, is_packed: bool) -> list[int]:
    """With a wrong rank nothing is allocated, and the library names the operand."""
    rank, sizes, values = 3 if is_packed else 4, [*q.shape], v.shape
    if len(sizes) != rank or len(values) not in (3, 4):
        return [0] * rank
    sizes[-1] = values[-1]
    return sizes


def _out_scales(scales: Tensor, shape: list[int], dtype: torch.dtype) -> tuple[Tensor, list[int]]:
    """The output's scales at its rank, and their block."""
    if dtype not in FORMAT_OF:
        raise ValueError(
            f"attention: out_scale is given, but the output is {dtype}; set out_dtype to e4m3, "
            "e4m3fnuz or int8"
        )
    count = scales.numel()
    if count not in (1, shape[-2]):
        raise ValueError(
            f"attention: out_scale has shape {list(scales.shape)}; give one scale, or one for each "
            f"of the {shape[-2]} heads"
        )
    leading = len(shape) - 2
    return scales.reshape(*[1] * leading, count, 1), [*[0] * leading, 0 if count == 1 else 1, 0]
