"""gpt-oss's MXFP4 experts."""

import torch

from quantkernels._core.quantized import Quantized
from quantkernels.huggingface._checkpoints.files import Parts
from quantkernels.huggingface._checkpoints.format import Format
from quantkernels.huggingface._checkpoints.operands import E8M0, EXPONENTS
from quantkernels.huggingface._layers import Weight


class Mxfp4(Format):
    has_stacks = True

    def read(self, parts: Parts) -> Weight:
        *rows, k = parts.shape
        values = parts.take("weight_blocks", [torch.uint8], *rows, k // 32, 16).flatten(-2)
        scales = parts.take("weight_scales", EXPONENTS, *rows, k // 32)
        return Weight(Quantized(values, scales.view(E8M0), 32, "e2m1"))
