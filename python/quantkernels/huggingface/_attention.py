"""The attention function that transformers' models call."""

import math
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor
from torch.nn import Module
from transformers import AttentionInterface, AttentionMaskInterface

from quantkernels._ops.attention import attention
from quantkernels.huggingface._cache_layer import Cached
from quantkernels.huggingface._fallback import has_kernel, pytorch_attention
from quantkernels.huggingface._int8_attention import Int8Attention
from quantkernels.huggingface._keywords import (
    NAME,
    read_biases,
    read_packing,
    read_sinks,
    refusal,
    refuse_unsupported,
)
from quantkernels.huggingface._kv_cache import attend_to_cached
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
    key: Tensor | Cached,
    value: Tensor | Cached,
    attention_mask: WindowMask | Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    **options: Any,  # noqa: ANN401
) -> tuple[Tensor, None]:
    """Takes [batch, heads, tokens, size], and gives [batch, tokens, heads, size]."""
    refuse_unsupported(options)
    # Under autocast, RoPE leaves q and k wider than v.
    q = query.transpose(1, 2).to(value.dtype)
    if isinstance(key, Cached):
        k = v = key.codes.transpose(1, 2)
    else:
        k, v = key.to(value.dtype).transpose(1, 2), cast("Tensor", value).transpose(1, 2)
    if len(q) == 1:  # Learned queries serve the whole batch.
        q = q.expand(len(k), -1, -1, -1)
    mask = attention_mask
    if isinstance(mask, WindowMask) and mask.dense is not None:
        mask = mask.dense

    biases, packing, padding = read_biases(q, k, options), read_packing(q, k, options), None
    if isinstance(mask, WindowMask):
        if mask.window != (-1, -1) and mask.shape[2:] != (q.shape[1], k.shape[1]):
            raise ValueError(
                f"{NAME}: the mask has shape {list(mask.shape)}, but there are {q.shape[1]} "
                f"queries and {k.shape[1]} keys; give attention_mask a column for each key"
            )
        window, padding = mask.window, mask.padding
        if mask.packing is not None:
            packing = mask.packing if packing is None else packing.within(mask.packing)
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
    # A decode step reads the KV cache once, so quantising for it would only cost time.
    is_int8 = hasattr(module, Int8Attention.attribute) and q.shape[1] > 1 and observe is None
    function: Callable[..., Tensor]
    if isinstance(key, Cached):
        function = partial(attend_to_cached, key, is_int8)
    elif is_int8:
        function = module.get_submodule(Int8Attention.attribute)
    else:
        function = attention if has_kernel(k, v) else pytorch_attention

    rows, lengths = q.shape[:2], {}
    if packing is not None:
        if (
            biases
            or isinstance(key, Cached)
            or q.shape[1] != k.shape[1]
            or function is pytorch_attention
        ):
            biases.append(packing.as_bias(q, k))
        else:
            (q, k, v), lengths = (x.flatten(0, 1) for x in (q, k, v)), packing._asdict()
    out = function(
        q,
        k,
        v,
        causal=window[1] == 0,
        window=None if window[0] < 0 else window,
        softmax_scale=scaling,
        softcap=options.get("softcap"),
        bias=sum(biases[1:], biases[0]) if biases else None,
        sinks=read_sinks(options, heads=q.shape[-2]),
        dropout=dropout,
        **lengths,
    )
    return out.unflatten(0, rows) if lengths else out, None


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
