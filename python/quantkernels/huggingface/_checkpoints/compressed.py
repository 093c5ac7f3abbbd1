"""compressed-tensors, as llm-compressor writes it."""

import re

import torch
from torch import Tensor

from quantkernels._core.quantized import Quantized
from quantkernels._formats import FOUR_BIT
from quantkernels.huggingface._checkpoints import operands
from quantkernels.huggingface._checkpoints.files import REAL, Parts
from quantkernels.huggingface._checkpoints.format import Format, Settings, choice
from quantkernels.huggingface._checkpoints.operands import E4M3, blocks, unpack
from quantkernels.huggingface._layers import Weight

_LAYOUTS = (
    "float-quantized",
    "int-quantized",
    "naive-quantized",
    "pack-quantized",
    "mxfp8-quantized",
    "mxfp4-pack-quantized",
    "nvfp4-pack-quantized",
)
_STRATEGIES = ("tensor", "channel", "group", "tensor_group", "block")


class CompressedTensors(Format):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        choice(settings, "transform_config", [{}], {})
        if sparsity := settings.get("sparsity_config"):
            choice({"sparsity_config": sparsity.get("format")}, "sparsity_config", ["dense"])
        groups = (settings.get("config_groups") or {}).values()
        self.groups = [group for group in groups if group.get("weights")]
        for group in self.groups:
            choice(settings, "quantization_status", ["compressed", "frozen"], "compressed")
            choice(group, "output_activations", [None])
            choice(group["weights"], "num_bits", [4, 8])
            choice(group["weights"], "type", ["int", "float"])
            choice(group["weights"], "strategy", _STRATEGIES)
            self._layout_of(group)

    def read(self, parts: Parts) -> Weight:
        group = self._group_of(parts.name)
        layout, (n, k), order = self._layout_of(group), parts.shape, None
        parts.drop("weight_shape")
        if group["weights"].get("symmetric", True):
            parts.drop("weight_zero_point")
        if layout.endswith("fp4-pack-quantized"):
            values = parts.take("weight_packed", [torch.uint8], n, k // 2)
            if layout.startswith("mx"):
                operand = operands.microscaled(parts, values, "e2m1")
            else:
                operand = operands.nvfp4(parts, values, 1 / parts.scalar("weight_global_scale"))
        elif layout == "mxfp8-quantized":
            operand = operands.microscaled(parts, parts.take("weight", [E4M3], n, k), "e4m3")
        elif group["weights"]["type"] == "float":
            block = _block(group["weights"])
            scales = parts.take("weight_scale", REAL, *map(blocks, parts.shape, block)).float()
            operand = operands.blocked(parts.take("weight", [E4M3], n, k), scales, block, "e4m3")
        else:
            operand, order = _integers(parts, group["weights"], layout == "pack-quantized")
        return _with_inputs(parts, Weight(operand, k_order=order), group.get("input_activations"))

    def _layout_of(self, group: Settings) -> str:
        return str(choice(group, "format", _LAYOUTS, self.settings.get("format")))

    def _group_of(self, name: str) -> Settings:
        """A name wins over a pattern, and a pattern over the class."""
        for matches in (
            lambda target: target == name,
            lambda target: target.startswith("re:") and re.match(target[3:], name),
            lambda target: target == "Linear",
        ):
            for group in self.groups:
                if any(map(matches, group["targets"])):
                    return dict(group)
        raise ValueError(f"from_pretrained: {name} is quantised, but no config group targets it")


def _block(weights: Settings) -> tuple[int, int]:
    if weights["strategy"] == "block":
        rows, columns = weights["block_structure"]
        return rows, columns
    return int(weights["strategy"] != "tensor"), max(weights.get("group_size") or 0, 0)


def _integers(parts: Parts, weights: Settings, is_packed: bool) -> tuple[Quantized, Tensor | None]:
    (n, k), bits, block = parts.shape, weights["num_bits"], _block(weights)
    rows, groups = map(blocks, parts.shape, block)

    def unsigned(part: str, *shape: int) -> Tensor:
        return parts.take(part, [torch.int8], *shape).view(torch.uint8).add(1 << bits - 1)

    if is_packed:
        words = parts.take("weight_packed", [torch.int32], n, blocks(k, 32 // bits))
        codes = unpack(words, bits)[:, :k]
    else:
        codes = unsigned("weight", n, k)
    if weights.get("symmetric", True):
        zeros = None
    elif is_packed and block[0] == 1:
        words = parts.take("weight_zero_point", [torch.int32], blocks(n, 32 // bits), groups)
        zeros = unpack(words.T, bits).T[:n]
    else:
        zeros = unsigned("weight_zero_point", rows, groups)
    order = None
    if "weight_g_idx" in parts or weights.get("actorder") in ("group", "dynamic", True):
        codes, order = operands.sorted_by_group(parts, "weight_g_idx", codes, block[1])
    scales = parts.take("weight_scale", REAL, rows, groups)
    # The 8-bit GEMMs are fastest with fp32 scales.
    return operands.integers(
        codes, zeros, scales.float() if bits == 8 else scales, bits, block
    ), order


def _with_inputs(parts: Parts, weight: Weight, inputs: Settings | None) -> Weight:
    """Activations that `gemm` cannot take, such as 4-bit or asymmetric ones, stay in 16 bits."""
    parts.drop("input_scale", "input_zero_point", "input_global_scale")
    if not inputs or inputs["num_bits"] != 8 or not inputs.get("symmetric", True):
        return weight
    dtype, operand = "int8" if inputs["type"] == "int" else "e4m3", weight.operand
    is_pair = operand.dtype == dtype and operand.zero_points is None
    if weight.k_order is not None or not (is_pair or operand.dtype in FOUR_BIT):
        return weight
    if not inputs.get("dynamic"):
        return Weight(operand, dtype, input_scale=parts.scalar("input_scale"))
    if dtype == "e4m3" and inputs.get("group_size") == 32:
        return Weight(operand, "mxfp8")
    return Weight(operand, dtype, "block" if inputs.get("group_size") else "row")
