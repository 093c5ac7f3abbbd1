"""quantize's 4-bit and microscaled formats, and the tensors that they add to an output."""

from typing import NamedTuple

import torch
from torch import Tensor

from quantkernels._core.arguments import Block, DType, read_block, read_flag, read_format
from quantkernels._core.call import Call, ExtendedOutputParts
from quantkernels._core.quantized import Quantized
from quantkernels._core.scales import Scaling, new_scales
from quantkernels._formats import BYTE_SCALES, FOUR_BIT, STORAGE, TYPES

SCALE_TYPES = {name: TYPES[name] for name in ("fp32", "fp16", "bf16", "e4m3", "e8m0")}


class Recipe(NamedTuple):
    dtype: str
    block: Block
    scale_type: torch.dtype = torch.float32
    has_tensor_scale: bool = False


PRESETS = {
    "mxfp4": Recipe("e2m1", 32, TYPES["e8m0"]),
    "mxfp8": Recipe("e4m3", 32, TYPES["e8m0"]),
    "nvfp4": Recipe("e2m1", 16, TYPES["e4m3"], has_tensor_scale=True),
}
_NAMES = (*STORAGE, *PRESETS)


def read_recipe(dtype: DType, block: Block, rank: int) -> Recipe:
    """A preset, or an element type in the caller's blocks."""
    name = read_format("quantize: dtype", dtype, _NAMES)
    if name not in PRESETS:
        return Recipe(name, block)
    preset = PRESETS[name]
    own = read_block(f"quantize: {name}'s block", preset.block, rank)
    if block is not None and read_block("quantize: block", block, rank) != own:
        raise ValueError(
            f"quantize: block is {block!r}, but {name} has blocks of {preset.block}; leave it out, "
            f"or use {preset.dtype!r} with a scale_dtype"
        )
    return preset


def new_codes(call: Call, x: Tensor, dtype: str) -> Tensor:
    if dtype not in FOUR_BIT:
        return x.new_empty(x.shape, dtype=call.storage(dtype))
    if x.dim() == 0 or x.shape[-1] % 2 != 0:
        raise ValueError(
            f"quantize: x has shape {list(x.shape)}, but {dtype} has two to a byte; give the last "
            "axis an even size"
        )
    return x.new_empty((*x.shape[:-1], x.shape[-1] // 2), dtype=torch.uint8)


class GroupwiseOutput:
    """An operand's tensors. Each of those beside the codes is either given or new."""

    def __init__(
        self,
        call: Call,
        x: Tensor,
        recipe: Recipe,
        scaling: Scaling,
        scale_dtype: DType | None,
        asymmetric: bool,
        zero_points: Tensor | None,
        tensor_scale: Tensor | float | bool | None,
    ) -> None:
        self.call, self.dtype = call, recipe.dtype
        self.block, given, strides = scaling
        self.scales_given = given is not None
        if recipe.block is None and given is None and x.dim() > 1:
            raise ValueError(
                f"quantize: block is missing, but these {self.dtype} scales lie within a row; give "
                "one such as 128, or 0 for the whole row"
            )
        self.codes = new_codes(call, x, self.dtype)

        self.scale_type = read_scale_type(scale_dtype, given, recipe.scale_type)
        storage = torch.uint8 if self.scale_type in BYTE_SCALES else self.scale_type
        self.scales = new_scales(x, self.block, strides, dtype=storage) if given is None else given

        self.zero_points = _read_zero_points(call, zero_points, self.scales_given)
        if read_flag("quantize: asymmetric", asymmetric) and self.zero_points is None:
            self._require_computed_scales("zero_points")
            self.zero_points = x.new_empty(self.scales.shape, dtype=torch.int8)

        if tensor_scale is None:
            tensor_scale = recipe.has_tensor_scale
        self.tensor_scale_given = not isinstance(tensor_scale, bool)
        self.tensor_scale: Tensor | None = None
        if self.tensor_scale_given:
            self.tensor_scale = call.factor("tensor_scale", tensor_scale)
        elif tensor_scale:
            self._require_computed_scales("tensor_scale")
            self.tensor_scale = x.new_empty(x.shape[:-2], dtype=torch.float32)

    def parts(self) -> ExtendedOutputParts:
        return (
            self.codes,
            *_given_or_new(self.scales, self.scales_given),
            self.block,
            self.dtype,
            BYTE_SCALES.get(self.scale_type),
            *_given_or_new(self.zero_points, self.scales_given),
            *_given_or_new(self.tensor_scale, self.tensor_scale_given),
        )

    def result(self) -> Quantized:
        scales = self.scales
        if scales.dtype is not self.scale_type:
            scales = scales.view(self.scale_type)
        operand = self.call.quantized(self.codes, scales, self.block, self.dtype)
        operand.zero_points = self.zero_points
        if self.tensor_scale is not None:
            operand.tensor_scale = self.call.result(self.tensor_scale)
        return operand

    def _require_computed_scales(self, missing: str) -> None:
        if self.scales_given:
            raise ValueError(f"quantize: scale is given, but {missing} is not; give both")


def _given_or_new(tensor: Tensor | None, is_given: bool) -> tuple[Tensor | None, Tensor | None]:
    return (tensor, None) if is_given else (None, tensor)


def read_scale_type(asked: DType | None, given: Tensor | None, usual: torch.dtype) -> torch.dtype:
    if asked is None:
        return usual if given is None else given.dtype
    found = SCALE_TYPES.get(asked.lower()) if isinstance(asked, str) else asked
    if not isinstance(found, torch.dtype) or found not in SCALE_TYPES.values():
        raise ValueError(f"quantize: scale_dtype is {asked!r}; use one of {', '.join(SCALE_TYPES)}")
    if given is not None and given.dtype is not found:
        raise ValueError(
            f"quantize: scale_dtype is {asked!r}, but scale is {given.dtype}; give one"
        )
    return found


def _read_zero_points(call: Call, zero_points: Tensor | None, scales_given: bool) -> Tensor | None:
    if zero_points is None:
        return None
    zero_points = call.tensor("zero_points", zero_points)
    if not scales_given:
        raise ValueError("quantize: zero_points is given, but scale is not; give both")
    if zero_points.dtype is not torch.int8:
        raise ValueError(f"quantize: zero_points is {zero_points.dtype}; use torch.int8")
    return zero_points
