"""The int8 KV cache, whose keys are centred and smoothed."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from quantkernels._core.quantized import Quantized, assemble
from quantkernels.huggingface._cache_layer import Bytes
from quantkernels.huggingface._kv_cache import half_type, quantize_cache_of
from quantkernels.huggingface._smoothing import PER_TOKEN, Smoothed


class Int8Cache(Smoothed):
    """A `CacheRecipe`."""

    attribute = "int8_cache"
    scale_bytes = 4

    def attach(self, layer: Module) -> None:
        super().attach(layer)
        quantize_cache_of(layer, self.attribute)

    def as_operands(self, k: Bytes, v: Bytes) -> tuple[Quantized, Quantized]:
        return _with_token_scales(*k), _with_token_scales(*v)

    def append_options(self) -> dict[str, Any]:
        return {"k_mean": self.k_mean.float()[None, None], "smoothing": self.smoothing.float()}

    def restore_keys(self, dequantized: Tensor) -> Tensor:
        return dequantized * self.smoothing.to(dequantized) + self.k_mean.to(dequantized)

    def match_queries(self, q: Tensor, quantizes: bool) -> Tensor | Quantized:
        if quantizes:
            return self.quantize_queries(q)
        factors = self.smoothing.to(q.device, torch.float32).unsqueeze(1)
        groups = q.view(*q.shape[:-2], len(factors), -1, q.shape[-1])
        product = groups.new_empty(groups.shape, dtype=half_type(q))
        return torch.mul(groups, factors, out=product).view(q.shape)


def _with_token_scales(codes: Tensor, scales: Tensor) -> Quantized:
    return assemble(codes, scales.view(torch.float32), PER_TOKEN[-codes.dim() :], "int8")
