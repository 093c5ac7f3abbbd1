"""Runs a model to give its attention layers an `Int8Attention`, an `Int8Cache` or both."""

import copy
from functools import partial
from itertools import compress
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor
from torch.nn import Module
from transformers import Cache, PreTrainedModel

from quantkernels.huggingface._attention import OBSERVER
from quantkernels.huggingface._cache_layer import QuantizedLayer
from quantkernels.huggingface._calibration_inputs import Batch, prepare, random_batch
from quantkernels.huggingface._fallback import MAX_HEAD_SIZE, fits_kernels
from quantkernels.huggingface._implementation import replace_attention, uses_ours
from quantkernels.huggingface._int8_attention import Int8Attention
from quantkernels.huggingface._int8_cache import Int8Cache
from quantkernels.huggingface._smoothing import Smoothed, Statistics

_MIN_KEYS = 16
_RUN_ERRORS = AttributeError, IndexError, TypeError, ValueError, RuntimeError
# The keys' mean, and the smoothing.
Fit: TypeAlias = tuple[Tensor, Tensor]


class Wanted(NamedTuple):
    """What `quantize_model` is to hold in int8, with the words for its errors."""

    attention: bool
    kv_cache: bool

    @property
    def given(self) -> str:
        return "attention=True" if self.attention else 'kv_cache="int8"'

    @property
    def without(self) -> str:
        return " and ".join(compress(["attention=False", "kv_cache=None"], self))


def quantize_attention(
    model: PreTrainedModel, batches: list[Batch] | None, skipped: set[Module], wanted: Wanted
) -> list[Module]:
    """Gives the attention layers that ran, quantised or not. If it raises, nothing has changed."""
    fitted = _calibrate(model, batches, wanted)
    chosen = {layer: fit for layer, fit in fitted.items() if fit and layer not in skipped}
    caching = _try_int8_cache(model, batches, chosen) if wanted.kv_cache else []
    replace_attention(model, fitted if wanted.attention else caching)
    for layer, fit in chosen.items():
        if wanted.attention:
            Int8Attention(*fit).attach(layer)
        if layer in caching:
            Int8Cache(*fit).attach(layer)
    model.register_load_state_dict_post_hook(partial(_recalibrate, batches and batches[:1], wanted))
    return list(fitted)


def _recalibrate(
    batches: list[Batch] | None,
    wanted: Wanted,
    model: PreTrainedModel,
    keys: Any,  # noqa: ANN401
) -> None:
    """A state_dict with new weights and no statistics would leave stale ones."""
    parts = f"{Int8Attention.attribute}.", f"{Int8Cache.attribute}."
    others = [key for key in keys.missing_keys if not any(part in key for part in parts)]
    if others != keys.missing_keys and not any(key.endswith("weight_values") for key in others):
        for layer, fit in _calibrate(model, batches, wanted).items():
            for part in layer.children():
                if fit and isinstance(part, Smoothed):
                    part.load_state_dict(Smoothed(*fit).state_dict())
        keys.missing_keys[:] = others


def _try_int8_cache(
    model: PreTrainedModel, batches: list[Batch] | None, fitted: dict[Module, Fit]
) -> list[Module]:
    """The layers that hand what is in the cache straight to attention, which alone can read it."""
    refusal = f'quantize_model: kv_cache is "int8", but {type(model).__name__}'
    if model.config.is_encoder_decoder:
        raise NotImplementedError(f"{refusal} is an encoder-decoder; pass kv_cache=None")
    twin = _twin(model).eval()
    twins = dict(zip(model.modules(), twin.modules(), strict=True))
    replace_attention(twin, twins.values())
    owners: dict[object, Module] = {}
    for layer, fit in fitted.items():
        if getattr(layer, "layer_idx", None) is not None:
            part = Int8Cache(*fit)
            part.attach(twins[layer])
            owners[part] = layer
    try:
        output = _run(twin, (batches or [random_batch(model)])[0], use_cache=True, return_dict=True)
    except _RUN_ERRORS as error:
        raise NotImplementedError(
            f"{refusal} does not run on such a cache, as when a model computes with what it has "
            f"cached ({type(error).__name__}: {error}); pass kv_cache=None"
        ) from error
    # The cache's name varies with the model and the version.
    layers = [layer for each in output.values() if isinstance(each, Cache) for layer in each.layers]
    caching = [owners[each.recipe] for each in layers if isinstance(each, QuantizedLayer)]
    if not caching:
        raise NotImplementedError(
            f"{refusal} has no plain KV cache of heads up to {MAX_HEAD_SIZE}, outside skip; pass "
            "kv_cache=None"
        )
    return caching


def _run(model: PreTrainedModel, batch: Batch, **options: bool) -> Any:  # noqa: ANN401
    # Layer drop draws random numbers even in inference.
    with torch.no_grad(), torch.random.fork_rng([]):
        # A compiled `forward` on the instance would still be the original's.
        return type(model).forward(model, **prepare(model, batch) | options)


def _calibrate(
    model: PreTrainedModel, batches: list[Batch] | None, wanted: Wanted
) -> dict[Module, Fit | None]:
    """None stands for a layer that the kernels cannot take, or that saw too few keys."""
    twin = _twin(model).eval()
    originals = dict(zip(twin.modules(), model.modules(), strict=True))
    for layer in originals:  # When calibrating again, the observer must see unquantised keys.
        if hasattr(layer, Int8Cache.attribute):
            setattr(layer, Int8Cache.attribute, None)
    replace_attention(twin, originals)
    seen = _observe(twin, batches, wanted) if uses_ours(twin) else {}
    if not seen:
        raise NotImplementedError(
            f"quantize_model: {type(model).__name__} has no attention, or attention of its own "
            f"that transformers cannot replace; pass {wanted.without}"
        )
    usable = {layer: statistics for layer, statistics in seen.items() if statistics is not None}
    most = max((statistics.keys for statistics in usable.values()), default=_MIN_KEYS)
    if most < _MIN_KEYS:
        raise ValueError(f"quantize_model: calibration has {most} tokens; use {_MIN_KEYS} or more")
    if not all(statistics.is_finite() for statistics in usable.values()):
        raise ValueError(
            "quantize_model: queries or keys are NaN or infinite in calibration; check its inputs, "
            "and use bf16 if fp16 overflows"
        )
    fitted = {layer: each.fit() for layer, each in usable.items() if each.keys >= _MIN_KEYS}
    return {originals.get(layer, layer): fitted.get(layer) for layer in seen}


def _twin(model: PreTrainedModel) -> PreTrainedModel:
    """A copy that shares the model's tensors. Running may change a model: BigBird swaps layers."""
    attributes = [value for module in model.modules() for value in vars(module).values()]
    tensors = [*model.parameters(), *model.buffers(), *filter(torch.is_tensor, attributes)]
    return copy.deepcopy(model, {id(tensor): tensor for tensor in tensors})


def _observe(
    model: PreTrainedModel, batches: list[Batch] | None, wanted: Wanted
) -> dict[Module, Statistics | None]:
    seen: dict[Module, Statistics | None] = {}

    def observe(layer: Module, q: Tensor, k: Tensor, v: Tensor, padding: Tensor | None) -> None:
        if layer not in seen and fits_kernels(k, v):
            seen[layer] = Statistics(k)
            # A build without these kernels is refused here, before anything has changed.
            ones = k.new_ones(k.shape[2:])
            Int8Attention(ones, ones)(q[:1, :2], k[:1, :2], v[:1, :2])
        statistics = seen.get(layer)
        if statistics is not None and statistics.k_sum.shape == k.shape[2:]:
            statistics.add(q, k, padding)
        else:
            seen[layer] = None

    token = OBSERVER.set(observe)
    try:
        for batch in batches or [random_batch(model)]:
            _run(model, batch)
    except NotImplementedError as error:
        raise NotImplementedError(f"quantize_model: {wanted.given} is set, but {error}") from error
    except _RUN_ERRORS as error:
        raise ValueError(
            f"quantize_model: {type(model).__name__} does not run on "
            f"{'calibration' if batches else 'random inputs'} ({type(error).__name__}: {error}); "
            f"give calibration= inputs that it takes, or pass {wanted.without}"
        ) from error
    finally:
        OBSERVER.reset(token)
    return seen
