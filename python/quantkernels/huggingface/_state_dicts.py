"""Loads a state_dict in which other layers were quantised than in the model."""

import copy
from functools import partial
from typing import Any

import torch
from torch.nn import Module, Parameter
from transformers.pytorch_utils import Conv1D

from quantkernels import nn
from quantkernels._core.quantized import Quantized
from quantkernels.nn._experts import Experts
from quantkernels.nn._scale_modes import SCALE_MODES


def expect_quantized_weight(linear: Module, scale_mode: str) -> None:
    """Lets a layer that keeps its type, such as a router, load a weight saved in 8 bits."""
    linear.register_load_state_dict_pre_hook(partial(_dequantize_saved, scale_mode))


def expect_plain_experts(parent: Module, attribute: str, original: Module) -> None:
    """Lets experts that were saved in the model's type come back in it, losing nothing."""
    shared: dict[int, Any] = {id(original.config): original.config}
    shared |= {id(weight): Parameter(weight.to("meta")) for weight in original.parameters()}
    empty = copy.deepcopy(original, shared)
    parent.register_load_state_dict_pre_hook(partial(_restore_experts, attribute, empty))


def _dequantize_saved(
    scale_mode: str, linear: Module, state: dict[str, Any], prefix: str, *_: object
) -> None:
    values, scales = (state.get(f"{prefix}weight_{part}") for part in ("values", "scales"))
    if values is None or scales is None or scales.dtype is not torch.float32:
        return
    del state[f"{prefix}weight_values"], state[f"{prefix}weight_scales"]
    rotation = int(state.pop(f"{prefix}weight_hadamard", 0))
    saved = Quantized(values, scales, SCALE_MODES[scale_mode].weight, hadamard=rotation)
    weight = nn.Linear(saved, out_dtype=linear.get_parameter("weight").dtype).dequantized()
    state[f"{prefix}weight"] = weight.T if isinstance(linear, Conv1D) else weight


def _restore_experts(
    attribute: str, empty: Module, parent: Module, state: dict[str, Any], prefix: str, *_: object
) -> None:
    ours = parent.get_submodule(attribute)
    stacks = (state.get(f"{prefix}{attribute}.{name}") for name, _ in empty.named_parameters())
    shapes = [None if stack is None else stack.shape for stack in stacks]
    if isinstance(ours, Experts) and shapes == [weight.shape for weight in empty.parameters()]:
        plain = copy.deepcopy(empty, {id(empty.config): empty.config}).to(ours.down.out_dtype)
        plain.to_empty(device=ours.down.weight_values.device).train(ours.training)
        parent.register_module(attribute, plain)
