"""Gives an attention layer an 8-bit KV cache, and attends to it."""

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

from quantkernels._core.quantized import Operand, assemble
from quantkernels._formats import STORAGE
from quantkernels._ops.attention import attention
from quantkernels.huggingface._cache_layer import Cached, CacheRecipe, QuantizedLayer
from quantkernels.huggingface._keywords import NAME
from quantkernels.huggingface._smoothing import PER_TOKEN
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


def attend_to_cached(
    key: Cached,
    value: Cached,
    quantizes_q: bool,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    **options: Any,  # noqa: ANN401
) -> Tensor:
    """From `q` on, these are the arguments of `attention`, with the first codes as `k` and `v`."""
    recipe, tokens = key.recipe, k.shape[1]
    k8, v8 = (
        assemble(
            codes.view(STORAGE[recipe.format]),
            cached.scales.transpose(1, 2)[:, :tokens],
            PER_TOKEN,
            recipe.format,
        )
        for codes, cached in ((k, key), (v, value))
    )
    return attend_to_codes(recipe, quantizes_q, q, k8, v8, value.dtype, **options)


def attend_to_codes(
    recipe: CacheRecipe,
    quantizes_q: bool,
    q: Tensor,
    k: Operand,
    v: Operand,
    out_dtype: torch.dtype,
    **options: Any,  # noqa: ANN401
) -> Tensor:
    """`attention`, over keys and values that the recipe has quantised."""
    queries = recipe.match_queries(q, quantizes_q)
    if isinstance(queries, Tensor):
        queries = queries.to(q.dtype if q.element_size() == 2 else HALF_TYPE)
    mean = recipe.removed_mean(options, q.device)
    out: Tensor = attention(queries, k, v, k_mean=mean, out_dtype=out_dtype, **options)
    return out
