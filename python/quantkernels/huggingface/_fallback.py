"""Attention in PyTorch, for the layers of a model that no tuned prefill kernel takes."""

import math

import torch
from torch import Tensor
from torch.nn import functional

MAX_HEAD_SIZE = 256


def fits_kernels(k: Tensor, v: Tensor) -> bool:
    return max(k.shape[-1], v.shape[-1]) <= MAX_HEAD_SIZE


def has_kernel(k: Tensor, v: Tensor) -> bool:
    """Whether `attention` has a tuned prefill kernel for these, unquantised."""
    return fits_kernels(k, v) and (v.is_cpu or v.dtype != torch.float32)


def pytorch_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    causal: bool,
    window: tuple[int, int] | None,
    softmax_scale: float | None,
    softcap: float | None,
    bias: Tensor | None,
    sinks: Tensor | None,
    dropout: float,
) -> Tensor:
    """Has the arguments and the result of `attention`."""
    queries, keys, group = q.shape[1], k.shape[1], q.shape[2] // k.shape[2]
    q = q.transpose(1, 2)
    k, v = (x.transpose(1, 2).repeat_interleave(group, 1) for x in (k, v))
    if causal or window is not None:
        left, right = window or (keys, 0)
        visible = q.new_ones(queries, keys, dtype=torch.bool)
        visible = visible.tril(keys - queries + right).triu(keys - queries - left)
        bias = torch.where(visible, 0.0 if bias is None else bias, -math.inf)

    if softcap is None and sinks is None:
        mask = None if bias is None else bias.to(q.dtype)
        out = functional.scaled_dot_product_attention(q, k, v, mask, dropout, scale=softmax_scale)
        return out.transpose(1, 2).contiguous()

    scale = q.shape[-1] ** -0.5 if softmax_scale is None else softmax_scale
    logits = q.float() @ k.float().mT * scale
    if softcap is not None:
        logits = softcap * torch.tanh(logits / softcap)
    if bias is not None:
        logits = logits + bias
    if sinks is not None:
        logits = torch.cat([logits, sinks[:, None, None].expand(*logits.shape[:-1], 1)], -1)
    probabilities = logits.softmax(-1).masked_fill(logits.isneginf(), 0)[..., :keys]
    return (functional.dropout(probabilities, dropout).to(v.dtype) @ v).transpose(1, 2).contiguous()
