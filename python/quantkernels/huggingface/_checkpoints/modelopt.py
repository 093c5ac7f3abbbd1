"""NVIDIA ModelOpt's FP8, MXFP8 and NVFP4."""

import torch

from quantkernels._core.quantized import Quantized
from quantkernels.huggingface._checkpoints.files import REAL, Parts
from quantkernels.huggingface._checkpoints.format import Format, Settings, choice
from quantkernels.huggingface._checkpoints.operands import E4M3, blocks, microscaled, nvfp4
from quantkernels.huggingface._layers import Weight

_FP8_BLOCKS = {"fp8": (0, 0), "fp8_per_channel_per_token": (1, 0), "fp8_pb_wo": (128, 128)}
_ALGORITHMS = (*_FP8_BLOCKS, "mxfp8", "nvfp4", "w4a16_nvfp4")


class ModelOpt(Format):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings.get("quantization", settings))
        self.algorithm = choice(self.settings, "quant_algo", [*_ALGORITHMS, "mixed_precision"])

    def read(self, parts: Parts) -> Weight:
        (n, k), algorithm = parts.shape, self._algorithm_of(parts.name)
        if algorithm.endswith("nvfp4"):
            parts.drop("input_scale")  # Of 4-bit activations, which stay in 16 bits here.
            values = parts.take("weight", [torch.uint8], n, k // 2)
            return Weight(nvfp4(parts, values, parts.scalar("weight_scale_2")))
        values = parts.take("weight", [E4M3], n, k)
        if algorithm == "mxfp8":
            return Weight(microscaled(parts, values, "e4m3"), "mxfp8")
        block = _FP8_BLOCKS[algorithm]
        scales = parts.take("weight_scale", REAL, *map(blocks, parts.shape, block))
        return Weight(
            Quantized(values, scales.float(), block),
            None if algorithm == "fp8_pb_wo" else "e4m3",
            input_scale=parts.scalar("input_scale") if algorithm == "fp8" else None,
        )

    def _algorithm_of(self, name: str) -> str:
        if self.algorithm != "mixed_precision":
            return str(self.algorithm)
        for layer, settings in self.settings.get("quantized_layers", {}).items():
            if f"{name}.".startswith(f"{layer}."):
                return str(choice(settings, "quant_algo", _ALGORITHMS))
        raise ValueError(f"from_pretrained: {name} is quantised, but quantized_layers lacks it")
