"""Runs a model to give its attention layers an `Int8Attention` each."""

import copy
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from transformers import PreTrainedModel

from quantkernels.huggingface._attention import OBSERVER
from quantkernels.huggingface._calibration_inputs import Batch, prepare, random_batch
from quantkernels.huggingface._fallback import fits_kernels
from quantkernels.huggingface._implementation import replace_attention, uses_ours
from quantkernels.huggingface._int8_attention import INT8_ATTENTION, Int8Attention, Statistics

_MIN_KEYS = 16


def quantize_attention(
    model: PreTrainedModel, batches: list[Batch] | None, skipped: set[Module]
) -> list[Module]:
    """Gives the attention layers that ran, quantised or not. If it raises, nothing has changed."""
    fitted = _calibrate(model, batches)
    replace_attention(model, fitted)
    for layer, int8 in fitted.items():
        if int8 is not None and layer not in skipped:
            layer.add_module(INT8_ATTENTION, int8.train(layer.training))
    model.register_load_state_dict_post_hook(partial(_recalibrate, batches and batches[:1]))
    return list(fitted)


def _recalibrate(batches: list[Batch] | None, model: PreTrainedModel, keys: Any) -> None:  # noqa: ANN401
    """A state_dict with new weights and no statistics would leave stale ones."""
    others = [key for key in keys.missing_keys if f"{INT8_ATTENTION}." not in key]
    if others != keys.missing_keys and not any(key.endswith("weight_values") for key in others):
        for layer, int8 in _calibrate(model, batches).items():
            if int8 is not None and hasattr(layer, INT8_ATTENTION):
                layer.get_submodule(INT8_ATTENTION).load_state_dict(int8.state_dict())
        keys.missing_keys[:] = others


def _calibrate(
    model: PreTrainedModel, batches: list[Batch] | None
) -> dict[Module, Int8Attention | None]:
    """None stands for a layer that the kernels cannot take, or that saw too few keys."""
    twin = _twin(model).eval()
    originals = dict(zip(twin.modules(), model.modules(), strict=True))
    replace_attention(twin, originals)
    seen = _observe(twin, batches) if uses_ours(twin) else {}
    if not seen:
        raise NotImplementedError(
            f"quantize_model: {type(model).__name__} has no attention, or attention of its own "
            "that transformers cannot replace; pass attention=False"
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
    model: PreTrainedModel, batches: list[Batch] | None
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
        # Layer drop draws random numbers even in inference.
        with torch.no_grad(), torch.random.fork_rng([]):
            for batch in batches or [random_batch(model)]:
                # A compiled `forward` on the instance would still be the original's.
                type(model).forward(model, **prepare(model, batch))
    except NotImplementedError as error:
        raise NotImplementedError(f"quantize_model: attention is True, but {error}") from error
    except (AttributeError, IndexError, TypeError, ValueError, RuntimeError) as error:
        raise ValueError(
            f"quantize_model: {type(model).__name__} does not run on "
            f"{'calibration' if batches else 'random inputs'} ({type(error).__name__}: {error}); "
            "give calibration= inputs that it takes, or pass attention=False"
        ) from error
    finally:
        OBSERVER.reset(token)
    return seen
