"""PEFT's LoRA on a model that is quantised already (QLoRA), and its merge."""

import copy
import os
from typing import Any

import torch
from torch.nn import Module, Parameter
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D

from quantkernels.huggingface._fusion import refresh_fusions
from quantkernels.huggingface._joint_layers import Joint
from quantkernels.huggingface._layers import WAS_CONV1D
from quantkernels.huggingface._selection import find_kept
from quantkernels.huggingface._tensor_parallel import is_sharded
from quantkernels.nn._joint import separate
from quantkernels.nn._linear import Linear

# The others, such as PiSSA and LoftQ, change the frozen weights.
_INITIALISATIONS = (True, False, "gaussian")


def add_lora(model: PreTrainedModel, lora: Any) -> Any:  # noqa: ANN401
    """Adds a trainable LoRA to a quantised model, in place. It needs PEFT.

    Args:
        model: From `quantize_model` or `from_pretrained`.
        lora: A `peft.LoraConfig`, or the name or folder of a saved adapter.

    Returns:
        The `PeftModel`.
    """
    import peft

    if is_sharded(model):
        raise NotImplementedError("add_lora: model is sharded; merge the LoRA before shard_model")
    saved = os.fspath(lora) if isinstance(lora, (str, os.PathLike)) else None
    config = copy.deepcopy(lora) if saved is None else peft.PeftConfig.from_pretrained(saved)
    if not isinstance(config, peft.LoraConfig):
        raise ValueError(f"add_lora: lora is a {type(config).__name__}; use a peft.LoraConfig")
    if config.init_lora_weights not in _INITIALISATIONS:
        raise NotImplementedError(
            f"add_lora: init_lora_weights={config.init_lora_weights!r} needs unquantised weights; "
            'use True or "gaussian"'
        )
    if isinstance(config.target_modules, str) and config.target_modules.lower() == "all-linear":
        config.target_modules = _linear_layers(model)
    config.fan_in_fan_out = False  # PEFT sets it again for a Conv1D that was not quantised.
    config._register_custom_module({Linear: peft.tuners.lora.Linear})
    try:
        if saved is None:
            return peft.get_peft_model(model, config)
        return peft.PeftModel.from_pretrained(model, saved, config=config, is_trainable=True)
    finally:
        refresh_fusions(model)


def merge_lora(model: Any) -> PreTrainedModel:  # noqa: ANN401
    """Merges a `PeftModel`'s LoRA into its quantised base, and returns that without the adapters.

    Each adapted layer is dequantised to the model's type, since the change would mostly round away
    in 8 bits. The other layers stay quantised.
    """
    if not hasattr(model, "merge_and_unload"):
        raise ValueError(f"merge_lora: model is a {type(model).__name__}; use a LoRA's PeftModel")
    for adapted in list(model.modules()):
        if isinstance(layer := dict(adapted.named_children()).get("base_layer"), Linear):
            adapted.base_layer = _dequantized(layer)
            adapted.fan_in_fan_out = isinstance(adapted.base_layer, Conv1D)
    merged: PreTrainedModel = model.merge_and_unload()
    for module in merged.modules():
        if isinstance(module, Joint) and not module.has_layers(module):
            for layer in module.joint_layers():
                if isinstance(layer, Linear):
                    separate(layer)
    return merged


def _linear_layers(model: PreTrainedModel) -> set[str]:
    """What PEFT means by "all-linear", which does not know ours."""
    kept = find_kept(model)
    return {
        name
        for name, module in model.named_modules()
        if isinstance(module, (Linear, torch.nn.Linear, Conv1D)) and module not in kept
    }


def _dequantized(layer: Linear) -> Module:
    was_conv1d, weight = getattr(layer, WAS_CONV1D, False), layer.dequantized()
    with torch.device("meta"):
        dense = Conv1D(*weight.shape) if was_conv1d else torch.nn.Linear(*weight.shape[::-1])
    dense.weight = Parameter((weight.T if was_conv1d else weight).contiguous(), False)
    dense.register_parameter(
        "bias", None if layer.bias is None else Parameter(layer.bias.clone(), False)
    )
    return dense.train(layer.training)
