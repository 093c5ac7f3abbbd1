"""The int8 KV cache, whose keys are centred and smoothed."""

import torch
from torch import Tensor
from torch.nn import Module

from quantkernels._core.quantized import Quantized
from quantkernels._ops.quantize_heads import quantize_heads
from quantkernels.huggingface._kv_cache import quantize_cache_of
from quantkernels.huggingface._smoothing import PER_TOKEN, Smoothed


class Int8Cache(Smoothed):
    """A `CacheRecipe`."""

    attribute = "int8_cache"
    format = "int8"

    def attach(self, layer: Module) -> None:
        super().attach(layer)
        quantize_cache_of(layer, self.attribute)

    def quantize_values(self, v: Tensor) -> Quantized:
        return quantize_heads(v, "int8", block=PER_TOKEN)

    def restore_keys(self, dequantized: Tensor) -> Tensor:
        return dequantized * self.smoothing.to(dequantized) + self.k_mean.to(dequantized)

    def match_queries(self, q: Tensor, quantizes: bool) -> Tensor | Quantized:
        if quantizes:
            return self.quantize_queries(q)
        factors = self.smoothing.to(q.device, torch.float32)
        product: Tensor = q.unflatten(2, (len(factors), -1)) * factors[:, None]
        return product.flatten(2, 3)
