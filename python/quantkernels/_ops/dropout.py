"""Reads the arguments of a fused dropout."""

from typing import TypeAlias

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from quantkernels._core.arguments import read_number
from quantkernels._core.call import Call

# The probability, the mask, and the seed and offset on the host and then on the device.
Dropout: TypeAlias = tuple[float, Tensor | None, int, int, Tensor | None, Tensor | None]
NO_DROPOUT: Dropout = 0.0, None, 0, 0, None, None


def read_dropout(
    call: Call,
    probability: float,
    mask: Tensor | None,
    seed: Tensor | int | None,
    offset: Tensor | int,
) -> Dropout:
    probability = read_number(f"{call.operation}: dropout", probability)
    if is_dynamo_compiling():
        from torch.fx.experimental.symbolic_shapes import guard_scalar  # Slow to import

        # A symbolic float can reach the compiled backward pass with another symbol's value.
        probability = guard_scalar(probability)
    if not 0 <= probability <= 1:
        raise ValueError(f"{call.operation}: dropout is {probability}; use 0 to 1")
    if mask is not None:
        mask = call.tensor("dropout_mask", mask)
        if mask.dtype not in (torch.bool, torch.uint8, torch.int8):
            raise ValueError(f"{call.operation}: dropout_mask is {mask.dtype}; use torch.bool")
        return probability, mask, 0, 0, None, None
    if probability == 0:
        return NO_DROPOUT
    if seed is None:
        # Drawn on the device, so that graphs and checkpointing treat it as they do any dropout.
        seed = torch.randint(2**62, (1,), device=call.device)
    host_seed, device_seed = _read_counter(call, "dropout_seed", seed)
    host_offset, device_offset = _read_counter(call, "dropout_offset", offset)
    return probability, None, host_seed, host_offset, device_seed, device_offset


def _read_counter(call: Call, name: str, counter: Tensor | int) -> tuple[int, Tensor | None]:
    if isinstance(counter, Tensor):
        counter = call.tensor(name, counter)
        # The caller may advance it before the backward pass.
        return 0, counter.clone() if call.sources else counter
    if not isinstance(counter, (int, torch.SymInt)) or not 0 <= counter < 2**64:
        raise ValueError(
            f"{call.operation}: {name} is {counter!r}; use an int from 0 to 2**64 - 1, or a tensor"
        )
    return counter if counter < 2**63 else counter - 2**64, None
