"""One layer of a transformers `Cache`, in 8 bits with a scale per token and head."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Protocol, TypeAlias

import torch
from torch import Tensor
from transformers.cache_utils import CacheLayerMixin

from quantkernels._core.quantized import Quantized
from quantkernels._formats import STORAGE

# A paged cache's codes and scales, both as int8 [..., kv heads, bytes].
Bytes: TypeAlias = tuple[Tensor, Tensor]


class CacheRecipe(Protocol):
    """How an attention layer quantises its KV cache. Tensors are [batch, tokens, heads, size]."""

    format: ClassVar[str]
    # What a paged cache holds for each token and head, beside its codes.
    scale_bytes: ClassVar[int]

    def as_operands(self, k: Bytes, v: Bytes) -> tuple[Quantized, Quantized]: ...
    def append_options(self) -> dict[str, Any]: ...
    def quantize_keys(self, k: Tensor) -> Quantized: ...
    def quantize_values(self, v: Tensor) -> Quantized: ...
    def restore_keys(self, dequantized: Tensor) -> Tensor: ...
    def match_queries(self, q: Tensor, quantizes: bool) -> Tensor | Quantized: ...
    def removed_mean(
        self, options: Mapping[str, object], device: torch.device
    ) -> Tensor | None: ...


@dataclass(frozen=True)
class Cached:
    """Keys or values on their way to attention. It is no tensor, so any other use of it raises.

    Attributes:
        codes: [batch, kv heads, tokens, size], viewed as int8, which every cache can index.
        scales: [batch, kv heads, tokens, 1]
        dtype: The type that they had.
    """

    codes: Tensor
    scales: Tensor
    dtype: torch.dtype
    recipe: CacheRecipe

    def to(self, device: torch.device) -> "Cached":
        """For a later layer that shares them, as in Gemma 4."""
        return replace(self, codes=self.codes.to(device), scales=self.scales.to(device))


class QuantizedLayer(CacheLayerMixin):  # type: ignore[misc]
    """Two layers of the kind that it replaces, one for the codes and one for their scales.

    `keys` and `values` are dequantised copies, which cannot be assigned.
    """

    def __init__(self, plain: CacheLayerMixin, recipe: CacheRecipe) -> None:
        length = plain.get_max_length()
        self.codes, self.scales = (
            type(plain)(max_cache_len=length, sliding_window=length) for _ in range(2)
        )
        self.recipe, self.dtype = recipe, torch.float32
        self.is_compileable, self.is_sliding = plain.is_compileable, plain.is_sliding
        self.is_croppable = getattr(plain, "is_croppable", False)
        self.record_past = getattr(plain, "record_past", False)

    def update(self, key: Tensor, value: Tensor, *_: object, **__: object) -> tuple[Cached, Cached]:
        """Takes [batch, kv heads, tokens, size], and gives what the new tokens may attend to."""
        self.dtype = value.dtype
        k = self.recipe.quantize_keys(key.transpose(1, 2))
        v = self.recipe.quantize_values(value.transpose(1, 2))
        codes = self.codes.update(*(x.values.view(torch.int8).transpose(1, 2) for x in (k, v)))
        scales = self.scales.update(k.scales.transpose(1, 2), v.scales.transpose(1, 2))
        return (
            Cached(codes[0], scales[0], self.dtype, self.recipe),
            Cached(codes[1], scales[1], self.dtype, self.recipe),
        )

    def lazy_initialization(self, *_: Tensor) -> None:
        """`update` initialises the two layers."""

    @property
    def keys(self) -> Tensor | None:
        if not self.is_initialized:
            return None
        keys = self._dequantized(self.codes.keys, self.scales.keys)
        return self.recipe.restore_keys(keys.transpose(1, 2)).transpose(1, 2).to(self.dtype)

    @property
    def values(self) -> Tensor | None:
        if not self.is_initialized:
            return None
        return self._dequantized(self.codes.values, self.scales.values).to(self.dtype)

    def _dequantized(self, codes: Tensor, scales: Tensor) -> Tensor:
        return codes.view(STORAGE[self.recipe.format]).float() * scales

    def __getattr__(self, name: str) -> object:
        """The rest of a layer's state, such as `is_initialized` and `max_cache_len`."""
        if "codes" not in vars(self) or name.startswith("__"):  # As while it is being copied.
            raise AttributeError(name)
        return getattr(self.codes, name)

    def get_mask_sizes(self, query_length: int) -> Any:  # noqa: ANN401
        return self.codes.get_mask_sizes(query_length)

    def get_seq_length(self) -> Any:  # noqa: ANN401
        return self.codes.get_seq_length()

    def get_max_length(self) -> Any:  # noqa: ANN401
        return self.codes.get_max_length()

    @property
    def record_past(self) -> bool:
        return getattr(self.codes, "record_past", False)

    @record_past.setter
    def record_past(self, wanted: bool) -> None:
        self.codes.record_past = self.scales.record_past = wanted

    def activate_past_recording(self, **_: object) -> None:
        self.record_past = True


def _on_both(name: str) -> Callable[..., None]:
    def method(layer: QuantizedLayer, *args: object, **kwargs: object) -> None:
        getattr(layer.codes, name)(*args, **kwargs)
        getattr(layer.scales, name)(*args, **kwargs)

    return method


_CHANGES = "reset crop reorder_cache batch_repeat_interleave batch_select_indices offload prefetch"
for _name in _CHANGES.split():
    setattr(QuantizedLayer, _name, _on_both(_name))
