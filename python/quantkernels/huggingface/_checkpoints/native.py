"""This library's own format, for what compressed-tensors cannot express.

A weight's tensors are those of its `Quantized`. The codes take the original weight's key, with an
extra axis, so that transformers without this library raises on their shape instead of casting them.
"""

from typing import Any

import torch
from torch import Tensor

from quantkernels._core.quantized import Quantized
from quantkernels._core.recipes import SCALE_TYPES
from quantkernels._formats import FOUR_BIT, STORAGE
from quantkernels.huggingface._checkpoints.files import Parts
from quantkernels.huggingface._checkpoints.format import Format, Settings, choice
from quantkernels.huggingface._checkpoints.operands import blocks
from quantkernels.huggingface._layers import Weight

METHOD = "quantkernels"
VERSION = 1


class Native(Format):
    has_stacks = True

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        choice(settings, "version", [VERSION])
        self.attention = settings["attention"]
        self.recipes = {name: group for group in settings["groups"] for name in group["layers"]}

    def read(self, parts: Parts) -> Weight:
        if parts.name not in self.recipes:
            raise ValueError(f"from_pretrained: {parts.name} is quantised, but no group lists it")
        recipe, (*stack, n, k) = self.recipes[parts.name], parts.shape
        dtype, block = choice(recipe, "dtype", STORAGE), recipe["block"]
        grid = list(map(blocks, parts.shape, block))

        def optional(part: str, dtypes: list[torch.dtype], *shape: int) -> Tensor | None:
            return parts.take(f"weight_{part}", dtypes, *shape) if part in recipe["has"] else None

        operand = Quantized(
            parts.take("weight", [STORAGE[dtype]], *stack, n, k // 2 if dtype in FOUR_BIT else k),
            parts.take("weight_scales", SCALE_TYPES.values(), *grid),
            block,
            dtype,
            zero_points=optional("zero_points", [torch.int8], *grid),
            tensor_scale=optional("tensor_scale", [torch.float32], *stack),
            hadamard=recipe["hadamard"],
        )
        return Weight(
            operand,
            recipe["activations"],
            recipe["scale_mode"],
            optional("input_scale", [torch.float32]),
            optional("k_order", [torch.int32, torch.int64], *stack, k),
        )


def write(weight: Weight) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """The weight's recipe, and its parts."""
    operand = weight.operand
    optional = {
        "zero_points": operand.zero_points,
        "tensor_scale": operand.tensor_scale,
        "input_scale": weight.input_scale,
        "k_order": weight.k_order,
    }
    held = {part: tensor for part, tensor in optional.items() if tensor is not None}
    recipe = {
        "dtype": operand.dtype,
        "block": list(operand.block),
        "hadamard": operand.hadamard,
        "activations": weight.activations,
        "scale_mode": weight.scale_mode,
        "has": list(held),
    }
    parts = {"weight": operand.values[..., None], "weight_scales": operand.scales}
    return recipe, parts | {f"weight_{part}": tensor for part, tensor in held.items()}
