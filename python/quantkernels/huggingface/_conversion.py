"""Puts this library's layers and norms into a model."""

from collections.abc import Callable, Mapping

import torch
from torch.nn import Module
from transformers.pytorch_utils import Conv1D

from quantkernels.huggingface._fusion import fuse
from quantkernels.huggingface._layers import Installer, Layer
from quantkernels.huggingface._norms import Formula
from quantkernels.huggingface._saving import make_savable
from quantkernels.nn._projection import Projection
from quantkernels.nn._recipe import Recipe


def convert(
    model: Module,
    layers: list[Layer],
    replace: Callable[[Layer], Module],
    norms: Mapping[Module, Formula],
) -> None:
    """Empties `layers` as it goes, so that each weight is freed before the next is read."""
    had_conv1d = any(isinstance(layer.module, Conv1D) for layer in layers)
    install = Installer(model)
    while layers:
        layer = layers.pop(0)
        install(layer.module, replace(layer))
    for norm, formula in norms.items():
        install(norm, formula.replace(norm))
    fuse(model)
    make_savable(model, had_conv1d)


def try_out(recipe: Recipe, dtype: torch.dtype, device: torch.device) -> None:
    """Raises if this build or the device lacks one of the recipe's types."""
    zeros = torch.zeros(32, 32, dtype=dtype, device=device)
    Projection(recipe.quantize(zeros), None, dtype, recipe.activations).multiply(zeros)
