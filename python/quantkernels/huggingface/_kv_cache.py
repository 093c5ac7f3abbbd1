"""Gives an attention layer an 8-bit KV cache, and attends to it."""

from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from transformers.cache_utils import (
    Cache,
    CacheLayerMixin,
    DynamicLayer,
    DynamicSlidingWindowLayer,
    StaticLayer,
    StaticSlidingWindowLayer,
)

from quantkernels._core.gradients import without_backward
from quantkernels._core.private import own_tensors
from quantkernels._core.quantized import Operand
from quantkernels._core.replay import may_replay, replayed
from quantkernels._ops.attention import attention
from quantkernels.huggingface._cache_layer import Cached, QuantizedLayer
from quantkernels.huggingface._keywords import NAME
from quantkernels.nn._frozen import needs_gradient
from quantkernels.nn._recipe import HALF_TYPE

# These only store what they are given, whatever its type and last axis.
_PLAIN_LAYERS = (DynamicLayer, DynamicSlidingWindowLayer, StaticLayer, StaticSlidingWindowLayer)


def quantize_cache_of(layer: Module, attribute: str) -> None:
    """That attribute of the layer is its `CacheRecipe`."""
    layer.register_forward_pre_hook(partial(_claim_cache_layer, attribute), with_kwargs=True)


def _claim_cache_layer(
    attribute: str,
    layer: Any,  # noqa: ANN401
    args: tuple[object, ...],
    kwargs: dict[str, object],
) -> None:
    """Converts the layer's part of whichever cache the model, `generate` or the user has made."""
    cache = next((each for each in (*args, *kwargs.values()) if isinstance(each, Cache)), None)
    part = getattr(layer, attribute)
    if cache is None or part is None or layer.config._attn_implementation != NAME:
        return
    index = layer.layer_idx
    while cache.layer_class_to_replicate is not None and len(cache.layers) <= index:
        cache.layers.append(cache.layer_class_to_replicate())
    plain = cache.layers[index] if index < len(cache.layers) else None
    if type(plain) in _PLAIN_LAYERS and _is_empty(plain):
        cache.layers[index] = QuantizedLayer(plain, part)


def _is_empty(layer: CacheLayerMixin) -> bool:
    if not layer.is_initialized:
        return True
    # A static layer's length is a tensor, on which a compiled graph cannot branch.
    return not torch.compiler.is_compiling() and int(layer.get_seq_length()) == 0


def half_type(q: Tensor) -> torch.dtype:
    """Of plain queries over an 8-bit cache."""
    return q.dtype if q.element_size() == 2 else HALF_TYPE


def attend_to_cached(
    cached: Cached,
    quantizes_q: bool,
    q: Tensor,
    k: Tensor,
    _v: Tensor,
    **options: Any,  # noqa: ANN401
) -> Tensor:
    """From `q` on, these are the arguments of `attention`. `k` only says how many keys are live."""
    recipe, keys = cached.recipe, k.shape[1]
    queries = recipe.match_queries(q.detach(), quantizes_q)
    options["k_mean"] = recipe.removed_mean(options, q.device)

    def compute(queries: Operand, codes: Tensor, scales: Tensor) -> Tensor:
        live = replace(cached, codes=codes[:, :, :keys], scales=scales[:, :, :keys])
        out: Tensor = attention(queries, *live.operands(), out_dtype=cached.dtype, **options)
        return out

    inputs = queries, cached.codes, cached.scales
    if not may_replay() or options["dropout"]:
        sources = [x for x in (q, *cached.sources) if needs_gradient(x)]
        return without_backward("attention over an 8-bit KV cache", compute(*inputs), sources)
    held = options["bias"], options["sinks"], options["k_mean"], *own_tensors(recipe)
    logits = options["causal"], options["window"], options["softmax_scale"], options["softcap"]
    return replayed(compute, inputs, held, (Cached, type(recipe), keys, cached.dtype, logits))
