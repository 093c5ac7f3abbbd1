"""The attention function that transformers' models call."""

import math
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from transformers import AttentionInterface, AttentionMaskInterface

from quantkernels._ops.attention import attention
from quantkernels.huggingface._fallback import has_kernel, pytorch_attention
from quantkernels.huggingface._int8_attention import INT8_ATTENTION
from quantkernels.huggingface._keywords import (
    NAME,
    read_biases,
    read_sinks,
    refusal,
    refuse_unsupported,
)
from quantkernels.huggingface._mask import WindowMask, make_mask

# During calibration, receives each layer with its q, k and v, and the bias that masks any padding.
OBSERVER: ContextVar[Callable[[Module, Tensor, Tensor, Tensor, Tensor | None], None] | None] = (
    ContextVar("observer", default=None)
)


def register() -> None:
    AttentionInterface.register(NAME, attend)
    AttentionMaskInterface.register(NAME, make_mask)


def attend(
    module: Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: WindowMask | Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    **options: Any,  # noqa: ANN401
) -> tuple[Tensor, None]:
    """Takes [batch, heads, tokens, size], and gives [batch, tokens, heads, size]."""
    refuse_unsupported(dropout, options)
    # Under autocast, RoPE leaves q and k wider than v.
    q, k, v = (x.transpose(1, 2).to(value.dtype) for x in (query, key, value))
    if len(q) == 1:  # Learned queries serve the whole batch.
        q = q.expand(len(k), -1, -1, -1)
    mask = attention_mask
    if isinstance(mask, WindowMask) and mask.dense is not None:
        mask = mask.dense

    biases, padding = read_biases(q, k, options), None
    if isinstance(mask, WindowMask):
        if mask.window != (-1, -1) and mask.shape[2:] != (q.shape[1], k.shape[1]):
            raise ValueError(
                f"{NAME}: the mask has shape {list(mask.shape)}, but there are {q.shape[1]} "
                f"queries and {k.shape[1]} keys; give attention_mask a column for each key"
            )
        window, padding = mask.window, mask.padding
        if mask.live_keys < mask.shape[3]:  # The rest of a static KV cache is still empty.
            k, v = k[:, : mask.live_keys], v[:, : mask.live_keys]
            biases = [bias[..., : mask.live_keys] for bias in biases]
        if padding is not None:
            biases.append(padding)
    elif mask is None:
        window = _window_without_mask(module, q.shape[1], k.shape[1], options)
    else:
        window = (-1, -1)
        biases.append(_as_bias(mask))

    observe = None if torch.compiler.is_compiling() else OBSERVER.get()
    if observe is not None:
        observe(module, q, k, v, padding)
    out = _choose_function(module, q, k, v, observe is not None)(
        q,
        k,
        v,
        causal=window[1] == 0,
        window=None if window[0] < 0 else window,
        softmax_scale=scaling,
        softcap=options.get("softcap"),
        bias=sum(biases[1:], biases[0]) if biases else None,
        sinks=read_sinks(options, heads=q.shape[2]),
    )
    return out, None


def _choose_function(
    module: Module, q: Tensor, k: Tensor, v: Tensor, is_calibrating: bool
) -> Callable[..., Tensor]:
    int8: Callable[..., Tensor] | None = getattr(module, INT8_ATTENTION, None)
    # A decode step reads the KV cache once, so quantising it first would only cost time.
    if int8 is not None and q.shape[1] > 1 and not is_calibrating:
        return int8
    return attention if has_kernel(k, v) else pytorch_attention


def _window_without_mask(
    module: Module, queries: int, keys: int, options: dict[str, Any]
) -> tuple[int, int]:
    is_causal = options.get("is_causal")
    if not (getattr(module, "is_causal", False) if is_causal is None else is_causal):
        return -1, -1
    if queries not in (1, keys):
        raise refusal(f"no mask says where {queries} causal queries lie among {keys} keys")
    return (options.get("sliding_window") or 0) - 1, 0


def _as_bias(mask: object) -> Tensor:
    if not isinstance(mask, Tensor):
        raise refusal(f"the mask is a {type(mask).__name__}", "pass a tensor, or ")
    if mask.is_floating_point():
        return mask
    if mask.dtype != torch.bool or mask.dim() != 4:
        raise ValueError(
            f"{NAME}: the mask is {mask.dtype} of shape {list(mask.shape)}; use bool or additive "
            "floats, as [batch, 1 or heads, queries, keys]"
        )
    return torch.where(mask, 0.0, -math.inf)
