"""GPTQ, in both versions and with activation order."""

import re
import warnings

import torch

from quantkernels.huggingface._checkpoints.files import REAL, Parts
from quantkernels.huggingface._checkpoints.format import Format, Settings, choice
from quantkernels.huggingface._checkpoints.operands import blocks, integers, sorted_by_group, unpack
from quantkernels.huggingface._layers import Weight


class Gptq(Format):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        key = "checkpoint_format" if settings.get("checkpoint_format") else "format"
        self.is_version_1 = choice(settings, key, ["gptq", "gptq_v2"], "gptq") == "gptq"
        choice(settings, "is_marlin_format", [False], False)
        choice(settings, "bits", [4, 8])

    def read(self, parts: Parts) -> Weight:
        settings = self._settings_of(parts.name)
        bits, group = choice(settings, "bits", [4, 8]), max(settings.get("group_size", 128), 0)
        (n, k), per_word = parts.shape, 32 // bits
        groups = blocks(k, group)
        codes = unpack(parts.take("qweight", [torch.int32], k // per_word, n).T, bits)
        zeros = unpack(parts.take("qzeros", [torch.int32], groups, n // per_word), bits).T
        scales = parts.take("scales", REAL, groups, n).T
        if self.is_version_1:  # It stores each zero point less 1.
            if (zeros == 2**bits - 1).any():
                warnings.warn(
                    "from_pretrained: some of this GPTQ checkpoint's zero points underflowed when "
                    "it was packed, and readers differ on them; prefer a gptq_v2 checkpoint",
                    stacklevel=1,
                )
            zeros = zeros + 1
        order = None
        if "g_idx" in parts or settings.get("desc_act"):
            codes, order = sorted_by_group(parts, "g_idx", codes, group)
        return Weight(integers(codes, zeros, scales, bits, (1, group)), k_order=order)

    def _settings_of(self, name: str) -> Settings:
        for pattern, overrides in (self.settings.get("dynamic") or {}).items():
            if not pattern.startswith("-:") and re.match(pattern.removeprefix("+:"), name):
                return {**self.settings, **overrides}
        return self.settings
