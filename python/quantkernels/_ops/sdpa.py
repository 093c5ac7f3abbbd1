"""PyTorch's scaled_dot_product_attention, on this library's kernels."""

import math

import torch
from torch import Tensor

from quantkernels._core.quantized import require_tensor
from quantkernels._ops.attention import attention

_NAME = "scaled_dot_product_attention"


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """Has the signature and the meaning of `torch.nn.functional.scaled_dot_product_attention`.

    So the axes are [..., heads, tokens, size], and `is_causal` aligns the first query with the
    first key. It follows autocast. Dropout draws other masks than PyTorch's.
    """
    for name, tensor in ("query", query), ("key", key), ("value", value):
        require_tensor(_NAME, name, tensor)
        if tensor.dim() < 2:
            raise ValueError(
                f"{_NAME}: {name} has shape {list(tensor.shape)}; use [..., tokens, size]"
            )
    if attn_mask is not None and is_causal:
        raise ValueError(f"{_NAME}: attn_mask is given, and is_causal is set; use one of them")
    alignment = "top_left"
    # A mask from torch.nn.attention.bias only describes itself, and holds no values.
    if (variant := getattr(attn_mask, "variant", None)) is not None:
        alignment = "top_left" if variant.name == "UPPER_LEFT" else "bottom_right"
        attn_mask, is_causal = None, True

    tensors = [query, key, value]
    if query.device.type != "meta" and torch.is_autocast_enabled(query.device.type):
        dtype = torch.get_autocast_dtype(query.device.type)
        tensors = [each if each.dtype is torch.float64 else each.to(dtype) for each in tensors]
    rank = max(each.dim() for each in tensors)
    q, k, v = (each[(None,) * (max(rank, 4) - each.dim())] for each in tensors)
    batch = torch.broadcast_shapes(q.shape[:-3], k.shape[:-3], v.shape[:-3])
    heads, kv_heads = _count_heads(q.shape[-3], k.shape[-3], v.shape[-3], enable_gqa)

    def tokens_first(tensor: Tensor, count: int) -> Tensor:
        if tensor.shape[-3] not in (1, count):
            tensor = tensor.repeat_interleave(count // tensor.shape[-3], -3)
        return tensor.expand(*batch, count, -1, -1).flatten(0, -4).transpose(1, 2)

    if attn_mask is not None and len(batch) > 1 and attn_mask.dim() > 3:
        attn_mask = attn_mask.expand(*batch, -1, -1, -1).flatten(0, -4)
    out = attention(
        tokens_first(q, heads),
        tokens_first(k, kv_heads),
        tokens_first(v, kv_heads),
        causal=is_causal,
        mask_alignment=alignment,
        softmax_scale=scale,
        bias=attn_mask,
        dropout=dropout_p,
    )
    out = torch.unflatten(out.transpose(1, 2), 0, batch)[(0,) * (4 - rank)]
    # Callers `view` PyTorch's result, which is laid out like the query.
    return out.contiguous() if query.is_contiguous() else out


def _count_heads(of_q: int, of_k: int, of_v: int, enable_gqa: bool) -> tuple[int, int]:
    """How many the queries have after broadcasting, and how many both k and v must have."""
    heads = of_q if enable_gqa or of_q != 1 else max(of_k, of_v)
    for count in of_k, of_v:
        if count not in (1, heads) and not (enable_gqa and count > 0 and heads % count == 0):
            raise ValueError(
                f"{_NAME}: query, key and value have {of_q}, {of_k} and {of_v} heads; give them as "
                "many, or set enable_gqa and give key and value a divisor of query's"
            )
    return heads, of_k if of_k == of_v else math.lcm(of_k, of_v)
