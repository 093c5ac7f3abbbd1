"""The linear layers of `quantize_model` in plain PyTorch: round to 8 bits, then compute in fp32."""

from functools import partial

import torch
from torch import Tensor
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D

LARGEST = {"e4m3": torch.finfo(torch.float8_e4m3fn).max, "int8": 127}
# The blocks of activations and of weights. 0 means the whole axis.
BLOCKS = {"tensor": ((1, 0), (0, 0)), "row": ((1, 0), (1, 0)), "block": ((1, 128), (128, 128))}


def rounded(x: Tensor, dtype: str, block: tuple[int, ...]) -> Tensor:
    """x as `dtype` holds it, with one scale for each block."""
    amax, largest = x.abs(), LARGEST[dtype]
    for axis, size in enumerate(block):
        if size != 1:
            parts = amax.split(size or x.shape[axis], axis)
            amax = torch.cat([part.amax(axis, True).expand_as(part) for part in parts], axis)
    scale = torch.where(amax > 0, amax / largest, 1)
    scaled = (x * (1 / scale)).clamp(-largest, largest)
    return (scaled.round() if dtype == "int8" else scaled.to(torch.float8_e4m3fn).float()) * scale


def simulate(model: PreTrainedModel, dtype: str, scales: str) -> None:
    """Changes an fp32 model in place."""
    activation, weight = BLOCKS[scales]
    for module in model.base_model.modules():
        if isinstance(module, (torch.nn.Linear, Conv1D)):
            block = weight[::-1] if isinstance(module, Conv1D) else weight
            module.weight.data = rounded(module.weight.data, dtype, block)
            module.register_forward_pre_hook(partial(_round_input, dtype, activation))


def _round_input(
    dtype: str, block: tuple[int, ...], _: torch.nn.Module, inputs: tuple[Tensor]
) -> Tensor:
    (x,) = inputs
    return rounded(x.flatten(0, -2), dtype, block).view(x.shape)
