"""One rank's part of a quantised layer. No weight is rounded again."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from quantkernels.nn._projection import Projection

# GEMM takes scale blocks down to this size, so a larger one may be cut there.
_SMALLEST_BLOCK = 32


class Shard(NamedTuple):
    rank: int
    ranks: int

    def size(self, whole: int, what: str) -> int:
        if whole % self.ranks:
            raise ValueError(f"{self.ranks} ranks cannot share {whole} {what}")
        return whole // self.ranks

    def of(self, tensor: Tensor, axis: int) -> Tensor:
        """A copy, so that the whole can be freed."""
        size = tensor.shape[axis] // self.ranks
        part = tensor.detach().narrow(axis, self.rank * size, size)
        return part.clone(memory_format=torch.contiguous_format)


def split_weight(layer: Projection, axis: int, shard: Shard) -> dict[str, object]:
    """The attributes that change, for an axis of the weight: 0 is the experts' if it has them."""
    whole, block = layer.quantized_weight.shape[axis], layer.block[axis]
    size = whole // shard.ranks
    if axis == len(layer.block) - 1:
        _require_whole_columns(layer, size)
    changes: dict[str, object] = {"weight_values": shard.of(layer.weight_values, axis)}
    if block == 0 or block >= whole > 1:  # One scale spans the axis.
        return changes
    smaller = math.gcd(block, size)
    if smaller != block and smaller < _SMALLEST_BLOCK:
        raise ValueError(f"a rank's {size} features would cut its scale blocks of {block}")
    sources = torch.arange(shard.rank * size, (shard.rank + 1) * size, smaller) // block
    for name in "weight_scales", "weight_zero_points":
        if (tensor := getattr(layer, name)) is not None:
            changes[name] = tensor.index_select(axis, sources.to(tensor.device))
    return changes | {"block": (*layer.block[:axis], smaller, *layer.block[axis + 1 :])}


def split_experts(stack: Projection, shard: Shard) -> dict[str, object]:
    experts = len(stack.weight_values)
    changes = split_weight(stack, 0, shard)
    for name in "bias", "k_order", "weight_tensor_scale":
        tensor = getattr(stack, name)
        if tensor is not None and tensor.shape[:1] == (experts,):
            changes[name] = shard.of(tensor, 0)
    return changes


def _require_whole_columns(layer: Projection, size: int) -> None:
    if layer.k_order is not None:
        raise ValueError("its activation order mixes the ranks' features")
    if size % (layer.hadamard or 1):
        raise ValueError(f"a rank's {size} features would cut its rotations of {layer.hadamard}")
    if layer.weight_values.shape[-1] != layer.in_features and size % 2:
        raise ValueError(f"a rank's {size} features would cut a byte of two weights")
