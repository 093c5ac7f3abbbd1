"""The e4m3 KV cache, with the static scales that a checkpoint brings."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from quantkernels._core.quantized import Quantized, assemble
from quantkernels.huggingface._cache_layer import Bytes
from quantkernels.huggingface._kv_cache import half_type, quantize_cache_of


class Fp8Cache(Module):
    """A `CacheRecipe`. Each scale is [kv heads]."""

    attribute = "fp8_cache"
    scale_bytes = 0
    k_scale: Tensor
    v_scale: Tensor

    def __init__(self, k_scale: Tensor, v_scale: Tensor) -> None:
        super().__init__()
        # Checkpoints hold them under the layer's own name.
        self.register_buffer("k_scale", k_scale, persistent=False)
        self.register_buffer("v_scale", v_scale, persistent=False)

    def attach(self, layer: Module) -> None:
        layer.add_module(self.attribute, self.train(layer.training))
        quantize_cache_of(layer, self.attribute)

    def as_operands(self, k: Bytes, v: Bytes) -> tuple[Quantized, Quantized]:
        return _with_head_scales(k[0], self.k_scale), _with_head_scales(v[0], self.v_scale)

    def append_options(self) -> dict[str, Any]:
        return {}

    def restore_keys(self, dequantized: Tensor) -> Tensor:
        return dequantized

    def match_queries(self, q: Tensor, quantizes: bool) -> Tensor:
        return q.to(half_type(q))

    def removed_mean(self, options: Mapping[str, object], device: torch.device) -> None:
        return None


def _with_head_scales(codes: Tensor, of_heads: Tensor) -> Quantized:
    shared = codes.dim() - 2
    scales = of_heads.to(codes.device, torch.float32).view((1,) * shared + (-1, 1))
    return assemble(codes.view(torch.float8_e4m3fn), scales, (0,) * shared + (1, 0), "e4m3")
