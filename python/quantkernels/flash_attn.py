"""FlashAttention 2's three calls, with its argument order, defaults and return values.

`deterministic` and `num_splits` change nothing, since every call repeats bit for bit and chooses
its own split. The LSE of a row without keys is -inf, where FlashAttention's can be +inf.
"""

from typing import Any, TypeAlias

import torch
from torch import Tensor

from quantkernels._ops.append_kv import append_kv
from quantkernels._ops.attention import attention

__all__ = ["flash_attn_func", "flash_attn_varlen_func", "flash_attn_with_kvcache"]

_Result: TypeAlias = Tensor | tuple[Tensor, ...]


def flash_attn_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> _Result:
    """On [batch, tokens, heads, size]. `return_attn_probs` adds the LSE and an empty tensor."""
    logits = _logit_options(softmax_scale, causal, window_size, softcap, alibi_slopes)
    return _attend(q, k, v, dropout_p, return_attn_probs, logits)


def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int | Tensor,
    max_seqlen_k: int | Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    block_table: Tensor | None = None,
) -> _Result:
    """On [tokens, heads, size]. With `block_table`, k and v are paged, and have no gradient."""
    options = _logit_options(softmax_scale, causal, window_size, softcap, alibi_slopes)
    options["cu_seqlens_q"] = cu_seqlens_q
    for name, bound in ("max_seqlen_q", max_seqlen_q), ("max_seqlen_k", max_seqlen_k):
        options[name] = bound.item() if isinstance(bound, Tensor) else bound
    if block_table is None:
        options["cu_seqlens_k"] = cu_seqlens_k
    else:
        options["page_table"], options["kv_lengths"] = block_table, cu_seqlens_k.diff()
    return _attend(q, k, v, dropout_p, return_attn_probs, options)


@torch.no_grad()
def flash_attn_with_kvcache(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    rotary_cos: Tensor | None = None,
    rotary_sin: Tensor | None = None,
    cache_seqlens: Tensor | int | None = None,
    cache_batch_idx: Tensor | None = None,
    cache_leftpad: Tensor | None = None,
    block_table: Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    rotary_interleaved: bool = True,
    alibi_slopes: Tensor | None = None,
    num_splits: int = 0,
    return_softmax_lse: bool = False,
) -> _Result:
    """Appends any new k and v at `cache_seqlens`, in place, and attends. It has no backward."""
    name = "flash_attn_with_kvcache"
    if block_table is not None and cache_batch_idx is not None:
        raise ValueError(f"{name}: block_table and cache_batch_idx are both given; use one")
    if (k is None) != (v is None) or (k is not None and cache_seqlens is None):
        raise ValueError(f"{name}: new tokens need all of k, v and cache_seqlens")
    if k is None and (rotary_cos is not None or rotary_sin is not None):
        raise ValueError(f"{name}: RoPE needs new k and v")

    # Each row of a dense cache is one page.
    table = block_table if cache_batch_idx is None else cache_batch_idx[:, None]
    lengths = cache_seqlens
    if not isinstance(lengths, Tensor):
        room = k_cache.shape[1] * (1 if table is None else table.shape[1])
        lengths = q.new_full((len(q),), room if lengths is None else lengths, dtype=torch.int32)

    if k is not None and v is not None:
        rotary = {"cos": rotary_cos, "sin": rotary_sin, "rotary_interleaved": rotary_interleaved}
        has_rope = rotary_cos is not None or rotary_sin is not None
        positions = lengths[:, None] + torch.arange(k.shape[1], device=k.device)
        append_kv(
            k.flatten(0, 1),
            v.flatten(0, 1),
            k_cache,
            v_cache,
            _slots_of(positions, table, k_cache.shape[1]).flatten(),
            **_at(positions, rotary) if has_rope else {},
        )
        if has_rope:
            steps = torch.arange(q.shape[1], device=q.device)
            advances = causal or tuple(window_size) != (-1, -1)
            q = _with_rope(q, _at(lengths[:, None] + steps * advances, rotary))
        lengths = lengths + k.shape[1]

    if table is None:
        k_cache, v_cache = k_cache[: len(q)], v_cache[: len(q)]
    options = _logit_options(softmax_scale, causal, window_size, softcap, alibi_slopes)
    options.update(page_table=table, kv_lengths=lengths, left_padding=cache_leftpad)
    result: _Result = attention(q, k_cache, v_cache, return_lse=return_softmax_lse, **options)  # type: ignore[assignment]
    return result


def _logit_options(
    softmax_scale: float | None,
    causal: bool,
    window_size: tuple[int, int],
    softcap: float,
    alibi_slopes: Tensor | None,
) -> dict[str, Any]:
    left, right = (max(side, -1) for side in window_size)
    return {
        "softmax_scale": softmax_scale,
        "causal": causal,
        "window": (left, right),
        "softcap": softcap if softcap > 0 else None,
        "alibi_slopes": alibi_slopes,
    }


def _attend(
    q: Tensor, k: Tensor, v: Tensor, dropout: float, returns_probs: bool, options: dict[str, Any]
) -> _Result:
    if not returns_probs:
        out: Tensor = attention(q, k, v, dropout=dropout, **options)
        return out
    if dropout:
        raise NotImplementedError(
            "flash_attn: return_attn_probs with dropout asks for the probabilities, which are "
            "never stored; leave one of them out"
        )
    out, lse = attention(q, k, v, return_lse=True, **options)
    return out, lse, q.new_empty(0)


def _slots_of(positions: Tensor, table: Tensor | None, page_size: int) -> Tensor:
    """A position outside its own sequence's pages gets a slot that `append_kv` refuses."""
    if table is None:
        table = torch.arange(len(positions), device=positions.device)[:, None]
    entries = positions // page_size
    inside = entries.clamp(0, table.shape[1] - 1)
    pages = table.gather(1, inside).long()
    return torch.where(
        (entries == inside) & (pages >= 0), pages * page_size + positions % page_size, -2
    )


def _at(positions: Tensor, rotary: dict[str, Any]) -> dict[str, Any]:
    return {"positions": positions.flatten(), **rotary}


def _with_rope(q: Tensor, rotary: dict[str, Any]) -> Tensor:
    """Appends q to a cache of its own, since its positions may differ from the new keys'."""
    rotated = torch.empty_like(q, memory_format=torch.contiguous_format)
    slots = torch.arange(q.shape[0] * q.shape[1], device=q.device)
    append_kv(q.flatten(0, 1), None, rotated, None, slots, **rotary)
    return rotated
