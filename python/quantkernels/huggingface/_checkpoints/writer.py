"""Gives the tensors and the `quantization_config` that a quantised model is saved with."""

import json
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import torch
from torch import Tensor
from transformers import PreTrainedModel
from transformers.core_model_loading import revert_weight_conversion

from quantkernels import nn
from quantkernels.huggingface._checkpoints import cache_scales, compressed_writer, native
from quantkernels.huggingface._checkpoints.names import Names
from quantkernels.huggingface._checkpoints.stacking import can_split, split
from quantkernels.huggingface._layers import Weight
from quantkernels.huggingface._norms import recognize
from quantkernels.huggingface._smoothing import Smoothed
from quantkernels.nn._experts import Experts
from quantkernels.nn._projection import Projection
from quantkernels.nn._stacked import EXPERT_WEIGHTS

Tensors: TypeAlias = dict[str, Tensor]
Group: TypeAlias = tuple[dict[str, Any], list[str]]


def write(model: PreTrainedModel, had_conv1d: bool) -> tuple[Tensors, dict[str, Any]]:
    state, linears, stacks = _take_apart(model)
    scales, cache_settings = cache_scales.write(model)
    # Reloading swaps every norm but these, and the two kinds differ in their last bits.
    norms = [name for name, module in model.named_modules() if recognize(module)]
    attention = {
        name: list(module.k_mean.shape)
        for name, module in model.named_modules()
        if isinstance(module, Smoothed)
    }
    matrices = None if attention or had_conv1d else _as_matrices(model, linears, stacks)
    if matrices is not None and all(map(compressed_writer.can_write, matrices.values())):
        plain = _layers_on_disk(model, state)
        tensors, groups = _write_all(matrices, compressed_writer.write, stacks=())
        settings = _compressed_settings(model, groups, sorted({*plain, *norms}))
        return state | tensors | scales, settings | cache_settings

    # Keys keep the model's names, since transformers' conversions would rearrange the codes.
    model._weight_conversions = []
    tensors, groups = _write_all(linears | stacks, native.write, stacks)
    return state | tensors | scales, {
        "quant_method": native.METHOD,
        "version": native.VERSION,
        "groups": [recipe | {"layers": names} for recipe, names in groups],
        "ignore": norms,
        "attention": attention,
    }


def _take_apart(model: PreTrainedModel) -> tuple[Tensors, dict[str, Weight], dict[str, Weight]]:
    """What is not quantised, the linear layers' weights, and the experts' stacks."""
    state, linears, stacks = model.state_dict(), {}, {}

    def take(name: str, layer: Projection, bias: str) -> Weight:
        for key in layer.state_dict():
            del state[f"{name}.{key}"]
        if layer.bias is not None:
            state[bias] = layer.bias
        inputs = layer.activations, layer.scale_mode, layer.input_scale, layer.k_order
        return Weight(layer.quantized_weight, *inputs)

    first_name = {module: name for name, module in model.named_modules()}
    for name, module in model.named_modules(remove_duplicate=False):
        if isinstance(module, Projection) and name != first_name[module]:
            raise NotImplementedError(
                f"save_pretrained: {name} is also {first_name[module]}, and a quantised layer is "
                "saved in one place; save the state_dict, or skip the layer"
            )
        if hasattr(module, "get_base_layer") and not model._hf_peft_config_loaded:
            raise NotImplementedError(
                f"save_pretrained: {name} has an adapter; save the PeftModel for the adapters, and "
                "unload() it for the quantised model"
            )
        if isinstance(module, nn.Linear):
            linears[name] = take(name, module, f"{name}.bias")
        elif isinstance(module, Experts):
            for weight, (child, layer) in zip(EXPERT_WEIGHTS, module.named_children(), strict=True):
                assert isinstance(layer, Projection)
                stacks[f"{name}.{weight}"] = take(f"{name}.{child}", layer, f"{name}.{weight}_bias")
    return state, linears, stacks


def _as_matrices(
    model: PreTrainedModel, linears: dict[str, Weight], stacks: dict[str, Weight]
) -> dict[str, Weight] | None:
    """With each expert's apart, if that is how this model's checkpoints hold them."""
    names, matrices = Names(model), dict(linears)
    if any(names.is_converted(f"{name}.weight") for name in linears):
        return None
    for name, stack in stacks.items():
        experts, _, weight = name.rpartition(".")
        spelling = names.spelling(experts)
        if spelling is None or not can_split(stack, len(spelling[weight])):
            return None
        for index, expert in enumerate(split(stack, len(spelling[weight]))):
            for matrix, part in zip(spelling[weight], expert, strict=True):
                matrices[f"{experts}.{index}.{matrix}"] = part
    return matrices


def _write_all(
    weights: dict[str, Weight],
    write_one: Callable[[Weight], tuple[dict[str, Any], Tensors]],
    stacks: Iterable[str],
) -> tuple[Tensors, list[Group]]:
    """The tensors, and each recipe with its layers, the commonest first."""
    tensors: Tensors = {}
    groups: dict[str, Group] = {}
    for name, weight in weights.items():
        recipe, parts = write_one(weight)
        groups.setdefault(json.dumps(recipe), (recipe, []))[1].append(name)
        for part, tensor in parts.items():
            key = name + part.removeprefix("weight") if name in stacks else f"{name}.{part}"
            tensors[key] = tensor.contiguous().cpu()
    return tensors, sorted(groups.values(), key=lambda group: -len(group[1]))


def _compressed_settings(
    model: PreTrainedModel, groups: list[Group], ignore: list[str]
) -> dict[str, Any]:
    config_groups = {}
    for index, (scheme, names) in enumerate(groups):
        weights = {f"{name}.weight": torch.empty(0, 0) for name in names}
        targets = _layers_on_disk(model, weights) if index else ["Linear"]
        config_groups[f"group_{index}"] = scheme | {"targets": targets}
    layouts = {scheme["format"] for scheme, _ in groups}
    return {
        "quant_method": "compressed-tensors",
        "quantization_status": "compressed",
        "format": layouts.pop() if len(layouts) == 1 else "mixed-precision",
        "config_groups": config_groups,
        "ignore": ignore,
    }


def _layers_on_disk(model: PreTrainedModel, state: Tensors) -> list[str]:
    """The layers that have a matrix, by both names: engines match one or the other."""
    shapes = {key: tensor.to("meta") for key, tensor in state.items()}
    shapes |= revert_weight_conversion(model, shapes)
    matrices = (key for key, tensor in shapes.items() if tensor.dim() == 2)
    return sorted(key.removesuffix(".weight") for key in matrices if key.endswith(".weight"))
