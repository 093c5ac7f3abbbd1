"""Attention in PyTorch and FlashAttention-3, on [batch, tokens, heads, size] tensors."""

import warnings
from functools import partial
from importlib import import_module

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from benchmarks.libraries import CUDNN, CUDNN_FP8, EAGER, FLASH_ATTENTION_3, PEERS, SDPA_FLASH
from benchmarks.model import Contender, Function
from benchmarks.peers import cudnn_fp8
from benchmarks.timing import Tensors


def unquantized(device: torch.device, causal: bool) -> list[Contender]:
    if device.type == "cpu":
        return [Contender(EAGER, partial(_sdpa, SDPBackend.FLASH_ATTENTION, causal))]
    return [
        Contender(FLASH_ATTENTION_3, partial(_flash_attention_3, causal)),
        Contender(CUDNN, partial(_sdpa, SDPBackend.CUDNN_ATTENTION, causal)),
        Contender(SDPA_FLASH, partial(_sdpa, SDPBackend.FLASH_ATTENTION, causal)),
    ]


def per_tensor(device: torch.device, causal: bool) -> list[Contender]:
    if device.type == "cpu":
        return []
    return [
        Contender(FLASH_ATTENTION_3, partial(_flash_attention_3, causal)),
        cudnn_fp8.ThroughJax(CUDNN_FP8, partial(cudnn_fp8.attention, causal)),
    ]


def _sdpa(backend: SDPBackend, causal: bool, *operands: torch.Tensor) -> Tensors:
    q, k, v = (x.transpose(1, 2) for x in operands)
    with sdpa_kernel(backend), warnings.catch_warnings(record=True) as reasons:
        try:
            out = torch.nn.functional.scaled_dot_product_attention(
                q, k, v, is_causal=causal, enable_gqa=q.shape[1] != k.shape[1]
            )
        except RuntimeError as error:
            # PyTorch gives its reasons as warnings, among those of the back ends that are off.
            texts = (str(reason.message).split(" (Triggered")[0] for reason in reasons)
            own = [text for text in texts if not text.endswith(("because:", "runtime disabled."))]
            raise NotImplementedError(" ".join(own) or error) from error
    return (out.transpose(1, 2),)


def by_groups(attend: Function, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> Tensors:
    """Passes a GQA group's heads as one head's queries, so PyTorch reads the KV cache once."""
    batch, _, _, size = q.shape
    groups = q.view(batch, k.shape[2], -1, size).transpose(1, 2)
    (out,) = attend(groups, k, v)
    return (out.transpose(1, 2).reshape(q.shape),)


decode_by_groups = partial(by_groups, partial(_sdpa, SDPBackend.FLASH_ATTENTION, False))


def _descales(batch: int, kv_heads: int, scales: list[torch.Tensor]) -> dict[str, torch.Tensor]:
    return {
        f"{name}_descale": scale.view(1, 1).expand(batch, kv_heads)
        for name, scale in zip("qkv", scales, strict=False)
    }


def _flash_attention_3(causal: bool, *operands: torch.Tensor) -> Tensors:
    q, k, v, *scales = operands
    descales = _descales(len(q), k.shape[2], scales)
    interface = import_module(PEERS[FLASH_ATTENTION_3])
    return (interface.flash_attn_func(q, k, v, causal=causal, **descales),)


def flash_attention_3_over_pages(*operands: torch.Tensor) -> Tensors:
    q, k, v, table, lengths, *scales = operands
    descales = _descales(len(q), k.shape[2], scales)
    attend = import_module(PEERS[FLASH_ATTENTION_3]).flash_attn_with_kvcache
    return (attend(q, k, v, page_table=table, cache_seqlens=lengths, **descales),)


def backward(device: torch.device, causal: bool) -> Contender:
    """It takes `attention_backward`'s tensors, so that only the backward pass is timed."""
    return Contender(EAGER if device.type == "cpu" else CUDNN, partial(_backward, causal))


def _backward(causal: bool, *tensors: torch.Tensor) -> Tensors:
    heads_first, lse = [each.transpose(1, 2) for each in tensors[:5]], tensors[5]
    if lse.is_cpu:
        gradients = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward(
            *heads_first, lse, 0.0, causal
        )
    else:
        unused, length = lse.new_zeros((), dtype=torch.int64), lse.shape[2]
        gradients = torch.ops.aten._scaled_dot_product_cudnn_attention_backward(
            *heads_first,
            lse[..., None],
            unused,
            unused,
            None,
            None,
            None,
            length,
            length,
            0.0,
            causal,
        )
    return tuple(each.transpose(1, 2) for each in gradients)
