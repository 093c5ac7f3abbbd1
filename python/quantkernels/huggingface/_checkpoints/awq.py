"""AutoAWQ's "gemm" layout."""

import torch
from torch import Tensor

from quantkernels.huggingface._checkpoints.files import REAL, Parts
from quantkernels.huggingface._checkpoints.format import Format, Settings, choice
from quantkernels.huggingface._checkpoints.operands import blocks, integers, unpack
from quantkernels.huggingface._layers import Weight

_NIBBLE_OF_COLUMN = [0, 4, 1, 5, 2, 6, 3, 7]


class Awq(Format):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        choice(settings, "version", ["gemm"], settings.get("format") or "gemm")
        choice(settings, "format", ["gemm"], "gemm")
        choice(settings, "bits", [4], 4)
        choice(settings, "zero_point", [True], True)
        self.group = max(settings.get("group_size", 128), 0)

    def read(self, parts: Parts) -> Weight:
        n, k = parts.shape
        groups = blocks(k, self.group)
        codes = _rows(parts.take("qweight", [torch.int32], k, n // 8))
        zeros = _rows(parts.take("qzeros", [torch.int32], groups, n // 8))
        scales = parts.take("scales", REAL, groups, n).T
        return Weight(integers(codes, zeros, scales, 4, (1, self.group)))


def _rows(words: Tensor) -> Tensor:
    """[rows, N / 8] words as [N, rows] codes."""
    return unpack(words, 4).view(len(words), -1, 8)[..., _NIBBLE_OF_COLUMN].flatten(1).T
