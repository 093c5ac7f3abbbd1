"""How a layer's weight and input are quantised."""

from dataclasses import dataclass

import torch
from torch import Tensor

from quantkernels._core.arguments import WIDENED_TYPE, DType, read_flag, read_format
from quantkernels._core.quantized import Quantized, replaced
from quantkernels._core.recipes import PRESETS
from quantkernels._formats import FORMATS, FOUR_BIT
from quantkernels._ops.quantize import quantize
from quantkernels.nn._scale_modes import SCALE_MODES, read_scale_mode

DTYPES = (*FORMATS, "int4", *PRESETS)
_ACTIVATIONS = (*FORMATS, "mxfp8")
_GROUP_SIZES = (32, 64, 128, 0)
_ROTATIONS = (128, 64, 32)
# What a 16-bit GEMM gets in place of fp32. bf16 has its range.
HALF_TYPE = torch.bfloat16 if WIDENED_TYPE is torch.bfloat16 else torch.float16


@dataclass(frozen=True)
class Recipe:
    """The arguments of `Linear` that have these names. `activations` is None for weight-only."""

    dtype: str
    scale_mode: str
    activations: str | None
    group_size: int
    hadamard: bool

    @property
    def is_four_bit(self) -> bool:
        return _is_four_bit(self.dtype)

    @property
    def bytes_per_weight(self) -> float:
        """With the scales and zero points that lie within a row."""
        if self.dtype == "int4":
            return 0.5 + (3 / self.group_size if self.group_size else 0)
        return {"mxfp4": 17 / 32, "nvfp4": 9 / 16, "mxfp8": 33 / 32}.get(self.dtype, 1)

    def quantize(self, weight: Tensor) -> Quantized:
        """`weight` is [N, K], or a stack of such matrices."""
        weight = weight.detach()
        if self.dtype == "int4":
            scale_type = HALF_TYPE if weight.dtype is torch.float32 else weight.dtype
            return quantize(
                weight, "int4", block=self.group_size, asymmetric=True, scale_dtype=scale_type
            )
        if self.dtype in PRESETS:
            operand = quantize(weight, self.dtype)
            if operand.tensor_scale is None:
                return operand
            # compressed-tensors stores the reciprocal, and this neighbour survives the round trip.
            return replaced(operand, tensor_scale=operand.tensor_scale.reciprocal().reciprocal())
        orders = (order for order in _ROTATIONS if self.hadamard and weight.shape[-1] % order == 0)
        block = SCALE_MODES[self.scale_mode].weight
        return quantize(weight, self.dtype, block=block, hadamard=next(orders, None))


def read_recipe(
    caller: str,
    dtype: DType,
    scale_mode: str,
    weight_only: bool,
    activations: DType | None,
    group_size: int | None,
    hadamard: bool | None,
) -> Recipe:
    """`hadamard=None` rotates int8 with row scales. FP8 loses by it, and coarser scales may."""
    name = read_format(f"{caller}: dtype", dtype, DTYPES)
    inputs = read_activations(caller, name, weight_only, activations)
    if group_size is not None and name != "int4":
        raise ValueError(f"{caller}: group_size serves only int4, but dtype is {name}")
    if group_size is not None and (type(group_size) is not int or group_size not in _GROUP_SIZES):
        raise ValueError(f"{caller}: group_size is {group_size!r}; use 32, 64, 128, or 0 for a row")
    scale_mode = read_scale_mode(f"{caller}: scale_mode", scale_mode)
    can_rotate = name in FORMATS and inputs is not None
    if hadamard is None:
        hadamard = can_rotate and (name, scale_mode) == ("int8", "row")
    elif read_flag(f"{caller}: hadamard", hadamard) and not can_rotate:
        raise ValueError(
            f"{caller}: hadamard rotates both operands, so it needs FP8 or int8 without weight_only"
        )
    group_size = 32 if group_size is None else group_size
    return Recipe(name, scale_mode, inputs, group_size, bool(hadamard))


def read_activations(
    caller: str, dtype: str, weight_only: bool, activations: DType | None
) -> str | None:
    """The type of the input of a layer whose weight is in `dtype`, or None for 16 bits."""
    weight_only = read_flag(f"{caller}: weight_only", weight_only)
    if activations is None:
        return None if weight_only or _is_four_bit(dtype) else dtype
    if weight_only:
        raise ValueError(f"{caller}: weight_only is set, but activations is given; drop one")
    return read_format(f"{caller}: activations", activations, _ACTIVATIONS)


def _is_four_bit(dtype: str) -> bool:
    return (PRESETS[dtype].dtype if dtype in PRESETS else dtype) in FOUR_BIT
