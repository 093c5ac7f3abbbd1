"""Runs transformers' continuous batching on paged, varlen attention."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import transformers
from torch import Tensor
from torch.nn import Module
from transformers import AttentionInterface, PreTrainedModel
from transformers.generation.continuous_batching import cache as their_cache

from quantkernels._core.quantized import Operand
from quantkernels._ops.attention import attention
from quantkernels.huggingface._fp8_cache import Fp8Cache
from quantkernels.huggingface._implementation import unshare_configs
from quantkernels.huggingface._int8_cache import Int8Cache
from quantkernels.huggingface._keywords import NAME, read_sinks, refusal, refuse_unsupported
from quantkernels.huggingface._paged_cache import Paged, PagedCache

# transformers gives lengths in place of a mask to an implementation with "flash" in its name.
_PAGED_NAME = f"{NAME}_flash"
_BATCH_KEYWORDS = {"logits_indices", "logits_processor_args"}


@contextmanager
def paged_attention(model: PreTrainedModel) -> Iterator[None]:
    """Within it, `generate_batch` and the model's continuous batching managers use quantkernels.

    The cache has 8 bits in the layers that `kv_cache` converted. Stop any manager before leaving.
    """
    if not hasattr(their_cache, "hook_cached_tensor_meta"):
        raise ImportError(
            f"paged_attention: transformers is {transformers.__version__}, whose paged cache is of "
            "an older design; run: pip install 'transformers>=5.27'"
        )
    if hasattr(model, "get_base_model"):  # PEFT's wrapper passes `generate_batch` on to it.
        model = model.get_base_model()
    if model.config._attn_implementation == _PAGED_NAME:
        raise RuntimeError("paged_attention: the model is within that context already")
    if not model._supports_attention_backend:
        raise NotImplementedError(
            f"paged_attention: {type(model).__name__} does not use transformers' attention "
            "interface; use generate"
        )
    AttentionInterface.register(_PAGED_NAME, _attend)
    recipes = {
        layer.layer_idx: part
        for layer in model.modules()
        for part in layer.children()
        if isinstance(part, (Int8Cache, Fp8Cache))
    }
    layers = model.config.get_text_config().num_hidden_layers
    if 0 < len(recipes) < layers:
        raise NotImplementedError(
            f"paged_attention: layer {min(set(range(layers)) - recipes.keys())} has no 8-bit KV "
            "cache, but others do, and all share pages; quantise without skipping its attention"
        )

    def stand_in(_: Module, args: Any, kwargs: dict[str, Any]) -> tuple[Any, Any]:  # noqa: ANN401
        if not isinstance(
            kwargs.get("cache"), (their_cache.PagedAttentionCache, their_cache.HookedDummyCache)
        ):
            raise RuntimeError(
                "paged_attention: the model was called without a paged cache; use generate_batch, "
                "or leave the context first"
            )
        return args, kwargs | {"cache": PagedCache(kwargs["cache"], recipes)}  # type: ignore[arg-type]

    # A manager that was kept has a cache of another layout, and so will this context's later.
    model.destroy_cached_continuous_batching_manager()
    unshare_configs(model)
    # `set_attn_implementation` would try to import a package for such a name.
    configs = [model.config, model.config.get_text_config()]
    before = [config._attn_implementation for config in configs]
    for config in configs:
        config._attn_implementation = {"": _PAGED_NAME}
    hook = model.base_model.register_forward_pre_hook(stand_in, with_kwargs=True)
    try:
        yield
    finally:
        hook.remove()
        model.destroy_cached_continuous_batching_manager()
        for config, own in zip(configs, before, strict=True):
            config._attn_implementation = {"": own}


def _attend(
    module: Module,
    query: Tensor,
    key: Tensor | Paged,
    value: Tensor | Paged,
    attention_mask: None,
    scaling: float | None = None,
    **options: Any,  # noqa: ANN401
) -> tuple[Tensor, None]:
    """Takes [1, heads, tokens, size], and gives [1, tokens, heads, size]."""
    refuse_unsupported(
        {name: each for name, each in options.items() if name not in _BATCH_KEYWORDS}
    )
    if options.get("position_bias") is not None or options.get("indices") is not None:
        raise refusal("the model adds a bias to the logits, which paged_attention does not take")
    if not getattr(module, "is_causal", True):
        raise refusal("the layer is not causal, as continuous batching needs")
    q, window = query.transpose(1, 2), options.get("sliding_window")
    keywords: dict[str, Any] = {
        "causal": True,
        "window": (window - 1, 0) if window else None,
        "softmax_scale": scaling,
        "softcap": options.get("softcap"),
        "sinks": read_sinks(options, heads=q.shape[2]),
    }
    if "cu_seq_lens_q" not in options:  # transformers is measuring, and ignores the result.
        assert isinstance(value, Tensor)
        return q.new_zeros(*q.shape[:3], value.shape[3]), None
    keywords |= {"cu_seqlens_q": options["cu_seq_lens_q"], "max_seqlen_q": options["max_length_q"]}
    if isinstance(key, Tensor) and isinstance(value, Tensor):
        k, v = (x[0].transpose(0, 1) for x in (key, value))
        lengths = {
            "cu_seqlens_k": options["cu_seq_lens_k"],
            "max_seqlen_k": options["max_length_k"],
        }
        return attention(q[0], k, v, **keywords, **lengths)[None], None
    assert isinstance(key, Paged) and isinstance(value, Paged)
    keywords |= key.keywords
    queries: Operand = q[0]
    if key.recipe is not None:
        queries = key.recipe.match_queries(q[0], quantizes=False)
        keywords |= {"k_mean": key.recipe.removed_mean(keywords, q.device), "out_dtype": q.dtype}
    return attention(queries, key.operand, value.operand, **keywords)[None], None
