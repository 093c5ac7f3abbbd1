"""The modules whose weights can be quantised, and what takes their place."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import Module
from transformers.pytorch_utils import Conv1D

from quantkernels import nn
from quantkernels._core.quantized import Quantized
from quantkernels.huggingface._device_maps import carry_hook
from quantkernels.huggingface._state_dicts import expect_plain_experts
from quantkernels.nn._experts import Experts
from quantkernels.nn._projection import Projection
from quantkernels.nn._recipe import Recipe
from quantkernels.nn._stacked import EXPERT_WEIGHTS, gating_of

# An attribute of our linear layers.
WAS_CONV1D = "was_conv1d"


class Weight(NamedTuple):
    """A quantised matrix, or a stack of them, and how its input is treated."""

    operand: Quantized
    activations: str | None = None
    scale_mode: str = "row"
    input_scale: Tensor | None = None
    k_order: Tensor | None = None


@dataclass(frozen=True)
class Layer:
    """One of a model's linear layers, or a stack of its experts.

    Attributes:
        is_transposed: The module holds its weights as [..., K, N].
        gating: Experts' activation and gate layout.
    """

    module: Module
    is_transposed: bool
    gating: tuple[str, str] | None = None

    @property
    def weights(self) -> tuple[str, ...]:
        """The names of the module's matrices."""
        return ("weight",) if self.gating is None else EXPERT_WEIGHTS

    def shape(self, name: str) -> torch.Size:
        """[..., N, K]"""
        return self._upright(getattr(self.module, name)).shape

    def quantize(self, weight: Tensor, recipe: Recipe) -> Weight:
        """`weight` is laid out as the module holds it."""
        return Weight(recipe.quantize(self._upright(weight)), recipe.activations, recipe.scale_mode)

    def replacement(self, weights: Mapping[str, Weight], out_dtype: torch.dtype) -> Module:
        """A module of ours with these weights, and the module's own biases."""
        if self.gating is not None:
            gate_up, down = (
                Projection(
                    weights[name].operand,
                    getattr(self.module, f"{name}_bias", None),
                    out_dtype,
                    *weights[name][1:],
                )
                for name in EXPERT_WEIGHTS
            )
            return Experts(gate_up, down, *self.gating)
        weight = weights["weight"]
        linear = nn.Linear(
            weight.operand,
            dict(self.module.named_parameters()).get("bias"),
            scale_mode=weight.scale_mode,
            weight_only=weight.activations is None,
            activations=weight.activations,
            input_scale=weight.input_scale,
            k_order=weight.k_order,
            out_dtype=out_dtype,
        )
        setattr(linear, WAS_CONV1D, self.is_transposed)
        return linear

    def _upright(self, weight: Tensor) -> Tensor:
        return weight.mT if self.is_transposed else weight


def is_linear(module: Module) -> bool:
    """A subclass may do anything, but Falcon's only adds the bias in a step of its own."""
    kind = type(module)
    is_falcons = kind.__name__ == "FalconLinear" and kind.__module__.startswith("transformers.")
    return kind in (torch.nn.Linear, Conv1D) or is_falcons


def as_layer(module: Module) -> Layer | None:
    if is_linear(module):
        return Layer(module, isinstance(module, Conv1D))
    gating = gating_of(module)
    return None if gating is None else Layer(module, bool(module.is_transposed), gating)


def _has_weights(experts: Module) -> bool:
    """Those that were loaded in quantised form have none."""
    weight = dict(experts.named_parameters()).get("down_proj")
    return weight is not None and weight.numel() > 0


class Installer:
    """Puts a module in each place that another holds in a model."""

    def __init__(self, model: Module) -> None:
        self._model = model
        self._names: dict[Module, list[str]] = {}
        for name, module in model.named_modules(remove_duplicate=False):
            self._names.setdefault(module, []).append(name)

    def __call__(self, old: Module, new: Module) -> None:
        new.train(old.training)
        carry_hook(old, new)
        for name in self._names.pop(old):
            parent_name, _, attribute = name.rpartition(".")
            parent = self._model.get_submodule(parent_name)
            parent.register_module(attribute, new)
            if isinstance(new, Experts) and _has_weights(old):
                expect_plain_experts(parent, attribute, old)
