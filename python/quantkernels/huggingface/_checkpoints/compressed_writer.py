"""Writes a weight as compressed-tensors does, so that other engines read it."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from quantkernels._core.quantized import Quantized
from quantkernels.huggingface._checkpoints.operands import E4M3, E8M0, pack, unpack
from quantkernels.huggingface._layers import Weight

_ELEMENTS = {"e4m3": (8, "float"), "int8": (8, "int"), "int4": (4, "int"), "e2m1": (4, "float")}
_MX = {"strategy": "group", "group_size": 32, "scale_dtype": "torch.uint8"}
_NV = {"strategy": "tensor_group", "group_size": 16, "scale_dtype": "torch.float8_e4m3fn"}


def can_write(weight: Weight) -> bool:
    """Whether the format has this recipe, and gives back the same bits."""
    operand = weight.operand
    if operand.dtype not in _ELEMENTS or operand.hadamard or weight.k_order is not None:
        return False
    if weight.activations not in (None, "e4m3", "int8", "mxfp8"):
        return False
    if (
        operand.dtype == "int4"
        and operand.zero_points is not None
        and operand.zero_points.max() > 7
    ):
        return False  # As an underflow in GPTQ's leaves them.
    if operand.block[0] == 1 and operand.shape[1] % (operand.block[1] or 1):
        return False  # Its groups are all whole.
    if (scale := operand.tensor_scale) is not None:
        is_nvfp4 = (operand.dtype, operand.block, operand.scales.dtype) == ("e2m1", (1, 16), E4M3)
        return is_nvfp4 and torch.equal(1 / (1 / scale), scale)
    if operand.scales.dtype is E8M0:
        return operand.dtype in ("e2m1", "e4m3") and operand.block == (1, 32)
    return operand.dtype != "e2m1"


def write(weight: Weight) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """The weight's config group, without its targets, and its parts."""
    operand = weight.operand
    if operand.tensor_scale is not None:
        layout, scaling = "nvfp4-pack-quantized", _NV
        parts = {"weight_packed": operand.values, "weight_scale": operand.scales}
        parts["weight_global_scale"] = 1 / operand.tensor_scale.reshape(1)
    elif operand.scales.dtype is E8M0:
        is_fp4 = operand.dtype == "e2m1"
        layout, scaling = "mxfp4-pack-quantized" if is_fp4 else "mxfp8-quantized", _MX
        parts = {"weight_packed" if is_fp4 else "weight": operand.values}
        parts["weight_scale"] = operand.scales.view(torch.uint8)
    else:
        scaling = _strategy(operand.block)
        if operand.dtype == "e4m3" or operand.dtype == weight.activations:
            layout, parts = f"{_ELEMENTS[operand.dtype][1]}-quantized", {"weight": operand.values}
        else:
            layout, parts = "pack-quantized", _packed(operand)
        parts["weight_scale"] = operand.scales if any(operand.block) else operand.scales.reshape(1)
    if weight.input_scale is not None:
        parts["input_scale"] = weight.input_scale.reshape(1)
    weights = _arguments(operand.dtype, False, scaling) | {"symmetric": operand.zero_points is None}
    return {"format": layout, "weights": weights, "input_activations": _inputs(weight)}, parts


def _arguments(dtype: str, dynamic: bool, scaling: dict[str, Any]) -> dict[str, Any]:
    bits, kind = _ELEMENTS[dtype]
    return {"num_bits": bits, "type": kind, "symmetric": True, "dynamic": dynamic, **scaling}


def _strategy(block: tuple[int, ...]) -> dict[str, Any]:
    rows, columns = block
    if rows > 1:
        return {"strategy": "block", "block_structure": [rows, columns]}
    if columns:
        return {"strategy": "group", "group_size": columns}
    return {"strategy": "channel" if rows else "tensor"}


def _inputs(weight: Weight) -> dict[str, Any] | None:
    if weight.activations is None:
        return None
    if weight.activations == "mxfp8":
        return _arguments("e4m3", True, _MX)
    if weight.input_scale is not None:
        return _arguments(weight.activations, False, {"strategy": "tensor"})
    scaling = _strategy((1, 128)) if weight.scale_mode == "block" else {"strategy": "token"}
    return _arguments(weight.activations, True, scaling)


def _packed(operand: Quantized) -> dict[str, Tensor]:
    bits = _ELEMENTS[operand.dtype][0]
    middle = 1 << bits - 1

    def words(codes: Tensor) -> Tensor:
        padded = functional.pad(codes, (0, -codes.shape[-1] % (32 // bits)))
        # A single row may have any stride, which `view` refuses.
        return pack(padded, bits).flatten().view(torch.int32).view(len(codes), -1)

    parts = {"weight_packed": words(unpack(operand.values, bits) ^ middle)}
    parts["weight_shape"] = torch.tensor(operand.shape)
    if (points := operand.zero_points) is not None:
        is_by_row = operand.block[0] == 1
        parts["weight_zero_point"] = (
            words(points.view(torch.uint8).T + middle).T if is_by_row else points
        )
    return parts
