"""Attention forward."""

import math
from typing import Literal, TypedDict, Unpack, cast, overload

import torch
from torch import Tensor

from quantkernels._core.arguments import (
    FORMAT_OF,
    FORMATS,
    REAL_TYPES,
    WIDENED_TYPE,
    DType,
    read_flag,
    read_number,
    read_real_type,
    read_word,
)
from quantkernels._core.call import Call
from quantkernels._core.quantized import Operand, Quantized
from quantkernels._core.sequences import is_varlen, read_sequences
from quantkernels._ops.attention_operators import attention_into, plain_attention

_OUT_TYPES = {**REAL_TYPES, **{name: FORMATS[name] for name in ("e4m3", "e4m3fnuz", "int8")}}


class _Options(TypedDict, total=False):
    causal: bool
    window: tuple[int, int] | None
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
    kv_lengths: Tensor | None
    page_table: Tensor | None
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
    kv_lengths: Tensor | None = None,
    page_table: Tensor | None = None,
    out: Tensor | None = None,
    out_dtype: DType | None = None,
    out_scale: Tensor | float | None = None,
    return_lse: bool = False,
    batch_invariant: bool = False,
    fast_accumulate: bool = False,
) -> Operand | tuple[Operand, Tensor]:
    """Computes `softmax(softmax_scale * q @ k.T) @ v` for each head. It has no backward.

    The operands have one type (fp32, fp16, bf16, e4m3 or e4m3fnuz), or q has 16 bits over 8-bit k
    and v, or q and k are int8 with a 16-bit v. 8-bit operands may be scaled per tensor, head, page,
    128 tokens or token.

    Args:
        q: [batch, queries, heads, head size], or [tokens, heads, head size] if packed.
        k: [batch, keys, kv heads, head size], where kv heads divide heads. If packed it has no
            batch axis, and with a page table it is [pages, page size, kv heads, head size].
        v: Like k, with a value size of its own. It may be a view of k's first columns.
        causal: Hides the keys past the one that a query is level with. A row that sees no key
            gives 0.
        window: How many keys a query sees before and after the level one; -1 is all.
        mask_alignment: "bottom_right" puts a sequence's last query level with its last key, and
            "top_left" the first with the first.
        softmax_scale: By default 1 / sqrt(head size).
        softcap: Turns each logit s into `softcap * tanh(s / softcap)`.
        bias: Added to the logits; broadcast to [batch, heads, queries, keys].
        alibi_slopes: fp32 [heads] or [batch, heads].
        sinks: fp32 [heads]: a logit that adds to the softmax's denominator alone.
        k_mean: fp32 [batch or 1, 1, kv heads, head size]: what was taken from each key.
        cu_seqlens_q: [batch + 1]: each sequence's first token in a packed q, and then the end. By
            default a Quantized's own, which it must equal. Rows in no sequence are 0, with a
            log-sum-exp of -inf; in `out` they are left as they are.
        cu_seqlens_k: The same for k and v.
        max_seqlen_q: An upper bound on a sequence's queries. A tight one saves work.
        max_seqlen_k: The same for its keys.
        kv_lengths: [batch]: how many keys are live, the newest included.
        page_table: [batch, pages of a sequence]; needs `kv_lengths`. Indices are int32 or int64.
        out: Takes the result, and decides its type. Its last stride is 1.
        out_dtype: By default q's type; for an 8-bit q, bf16, or fp32 in a build without bf16.
        out_scale: For an 8-bit output, which is then a Quantized: one scale, or fp32 [heads].
        return_lse: Also returns each row's log-sum-exp, as fp32 [batch, heads, queries], or
            [heads, tokens] if q is packed.
        batch_invariant: Makes a sequence's bits independent of the rest of the batch.
        fast_accumulate: Allows FP8 sums to stay in the matrix unit, outside the error bounds.

    Returns:
        The output, which has q's shape with v's value size, or that and the log-sum-exp.
    """
    call = Call("attention")
    if cu_seqlens_q is not None or is_varlen(q):
        cu_seqlens_q, (q,) = read_sequences(call, "cu_seqlens_q", cu_seqlens_q, {"q": q})
    if cu_seqlens_k is not None or is_varlen(k) or is_varlen(v):
        cu_seqlens_k, (k, v) = read_sequences(call, "cu_seqlens_k", cu_seqlens_k, {"k": k, "v": v})
    q_parts = call.operand("q", q, True)
    operands = (*q_parts, *call.operand("k", k, True), *call.operand("v", v, True))
    if softmax_scale is not None:
        softmax_scale = read_number("attention: softmax_scale", softmax_scale)
    top_left = mask_alignment != "bottom_right" and _is_top_left(mask_alignment)
    causal = read_flag("attention: causal", causal)
    return_lse = read_flag("attention: return_lse", return_lse)
    if out_dtype is not None:
        dtype = read_real_type("attention: out_dtype", out_dtype, _OUT_TYPES)
    else:
        dtype = q_parts[0].dtype if q_parts[3] is None else WIDENED_TYPE

    if (
        window is None
        and softcap is None
        and bias is alibi_slopes is sinks is k_mean is out is out_scale is None
        and cu_seqlens_q is cu_seqlens_k is kv_lengths is page_table is None
        and max_seqlen_q is max_seqlen_k is None
        and batch_invariant is fast_accumulate is False
        and dtype not in FORMAT_OF
    ):
        outputs = plain_attention(
            call, *operands, causal, top_left, softmax_scale, dtype, return_lse
        )
        result = call.result(outputs[0])
        return (result, call.result(outputs[1])) if return_lse else result

    options = (
        cu_seqlens_q,
        cu_seqlens_k,
        call.optional("kv_lengths", kv_lengths),
        call.optional("page_table", page_table),
        0 if max_seqlen_q is None else _read_int("max_seqlen_q", max_seqlen_q),
        0 if max_seqlen_k is None else _read_int("max_seqlen_k", max_seqlen_k),
        *_read_window(window),
        0.0 if softcap is None else read_number("attention: softcap", softcap),
        None if bias is None else _read_bias(call, bias),
        call.optional("alibi_slopes", alibi_slopes),
        call.optional("sinks", sinks),
        call.optional("k_mean", k_mean),
        read_flag("attention: batch_invariant", batch_invariant),
        read_flag("attention: fast_accumulate", fast_accumulate),
    )
    scales = None if out_scale is None else call.factor("out_scale", out_scale)
    shape = _out_shape(q_parts[0], operands[8], is_packed=cu_seqlens_q is not None)
    if out is not None:
        dtype = call.out(out, None if out_dtype is None else dtype).dtype
    form = FORMAT_OF.get(dtype)
    scales, block = (None, None) if scales is None else _out_scales(scales, shape, dtype)
    written = out
    if written is None:
        written = q_parts[0].new_empty(*shape, dtype=dtype if form is None else call.storage(form))
    lse = None
    if return_lse:
        lse = written.new_empty(*shape[:-3], shape[-2], shape[-3], dtype=torch.float32)
    if cu_seqlens_q is not None:
        # The library does not write the rows in no sequence.
        if out is None:
            written.zero_()
        if lse is not None:
            lse.fill_(-math.inf)

    arguments = (*operands, causal, top_left, softmax_scale, written, scales, block, form, lse)
    attention_into(call, *(arguments + options))
    output: Operand
    if scales is None or block is None or form is None:
        output = call.result(written if written.dtype == dtype else written.view(dtype))
    else:
        output = call.quantized(written, scales, block, form)
    return output if lse is None else (output, call.result(lse))


def _is_top_left(alignment: object) -> bool:
    corner = read_word("attention: mask_alignment", alignment)
    if corner not in ("bottom_right", "top_left"):
        raise ValueError(
            f"attention: mask_alignment is {alignment!r}; use bottom_right or top_left"
        )
    return corner == "top_left"


def _read_int(name: str, number: object) -> int:
    """The library judges its value."""
    if not isinstance(number, (int, torch.SymInt)) or not -(2**63) <= number < 2**63:
        raise ValueError(f"attention: {name} is {number!r}; use a Python int of up to 64 bits")
    return cast(int, number)


def _read_window(window: object) -> tuple[int, int]:
    if window is None:
        return -1, -1
    if not isinstance(window, (tuple, list)) or len(window) != 2:
        raise ValueError(
            f"attention: window is {window!r}; use (left, right), with -1 for no bound"
        )
    return _read_int("window[0]", window[0]), _read_int("window[1]", window[1])


def _read_bias(call: Call, bias: Tensor) -> Tensor:
    """Merely converted, PyTorch's boolean mask would add 1 to the logits that it shows."""
    bias = call.tensor("bias", bias)
    if bias.dtype is torch.bool:
        raise NotImplementedError(
            "attention: bias is torch.bool; use 0 where a key is seen and -inf where it is hidden"
        )
    return bias


def _out_shape(q: Tensor, v: Tensor, is_packed: bool) -> tuple[int, ...]:
    """With a wrong rank nothing is allocated, and the library names the operand."""
    rank = 3 if is_packed else 4
    return (*q.shape[:-1], v.shape[-1]) if q.dim() == rank and v.dim() in (3, 4) else (0,) * rank


def _out_scales(
    scales: Tensor, shape: tuple[int, ...], dtype: torch.dtype
) -> tuple[Tensor, list[int]]:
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
