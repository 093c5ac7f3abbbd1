"""The recipes of `quantize_model` in plain PyTorch: round to e4m3, then compute in fp32."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedModel
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask
from transformers.pytorch_utils import Conv1D

LARGEST = torch.finfo(torch.float8_e4m3fn).max
# The blocks of activations, of weights, and of [batch, heads, tokens, size]. 0 spans an axis.
BLOCKS = {
    "tensor": ((0, 0), (0, 0), (0, 0, 0, 0)),
    "row": ((1, 0), (1, 0), (1, 1, 0, 0)),
    "block": ((1, 128), (128, 128), (1, 1, 128, 0)),
}


def rounded(x: Tensor, block: tuple[int, ...]) -> Tensor:
    """x as e4m3 holds it, with one scale for each block."""
    amax = x.abs()
    for axis, size in enumerate(block):
        if size != 1:
            parts = amax.split(size or x.shape[axis], axis)
            amax = torch.cat([part.amax(axis, True).expand_as(part) for part in parts], axis)
    scale = torch.where(amax > 0, amax / LARGEST, 1)
    return (x * (1 / scale)).clamp(-LARGEST, LARGEST).to(torch.float8_e4m3fn).float() * scale


def simulate(model: PreTrainedModel, scales: str) -> None:
    """Changes an fp32 model in place."""
    activation, weight, heads = BLOCKS[scales]
    for module in model.base_model.modules():
        if isinstance(module, (torch.nn.Linear, Conv1D)):
            block = weight[::-1] if isinstance(module, Conv1D) else weight
            module.weight.data = rounded(module.weight.data, block)
            module.register_forward_pre_hook(partial(_round_input, activation))
    name = f"simulated_{scales}"
    AttentionInterface.register(name, partial(_attend, heads))
    AttentionMaskInterface.register(name, sdpa_mask)
    model.set_attn_implementation(name)


def _round_input(block: tuple[int, ...], _: torch.nn.Module, inputs: tuple[Tensor]) -> Tensor:
    (x,) = inputs
    return rounded(x.flatten(0, -2), block).view(x.shape)


def _attend(block: tuple[int, ...], module: torch.nn.Module, *args: Tensor, **options: Any) -> Any:  # noqa: ANN401
    q, k, v = (rounded(x, block) for x in args[:3])
    return sdpa_attention_forward(module, q, k, v, args[3], **options)
