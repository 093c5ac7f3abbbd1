"""One layer of a transformers `Cache`, in 8 bits."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Protocol, TypeAlias

import torch
from torch import Tensor
from transformers.cache_utils import CacheLayerMixin

from quantkernels._core.private import own_tensors
from quantkernels._core.quantized import Quantized
from quantkernels._core.replay import may_replay, replayed
from quantkernels._ops.append_kv import append_kv
from quantkernels._ops.quantize import dequantize

# Codes and their scales, as [..., kv heads, size or scales]. Either may be viewed as int8.
Bytes: TypeAlias = tuple[Tensor, Tensor]


class CacheRecipe(Protocol):
    """How an attention layer quantises its KV cache. Tensors are [batch, tokens, heads, size]."""

    # What a cache holds for each token and head, beside its codes.
    scale_bytes: ClassVar[int]

    def as_operands(self, k: Bytes, v: Bytes) -> tuple[Quantized, Quantized]: ...
    def append_options(self) -> dict[str, Any]: ...
    def restore_keys(self, dequantized: Tensor) -> Tensor: ...
    def match_queries(self, q: Tensor, quantizes: bool) -> Tensor | Quantized: ...
    def removed_mean(
        self, options: Mapping[str, object], device: torch.device
    ) -> Tensor | None: ...


@dataclass(frozen=True)
class Cached:
    """Keys and values on their way to attention. It is no tensor, so any other use of it raises.

    Attributes:
        codes: [batch, kv heads, tokens, K's size + V's], as int8, which every cache can index.
        scales: Likewise, the bytes of K's scale and then of V's.
        k_size: Where V's codes begin.
        dtype: The type that they had.
        sources: The new keys or values that need a gradient, which the codes cannot carry.
    """

    codes: Tensor
    scales: Tensor
    k_size: int
    dtype: torch.dtype
    recipe: CacheRecipe
    sources: tuple[Tensor, ...] = ()

    def to(self, device: torch.device) -> "Cached":
        """For a later layer that shares them, as in Gemma 4."""
        return replace(self, codes=self.codes.to(device), scales=self.scales.to(device))

    def operands(self) -> tuple[Quantized, Quantized]:
        """K and V, as [batch, tokens, kv heads, size]."""
        codes, scales = self.codes.transpose(1, 2), self.scales.transpose(1, 2)
        k_size, half = self.k_size, scales.shape[3] // 2
        k = codes[..., :k_size], scales[..., :half]
        return self.recipe.as_operands(k, (codes[..., k_size:], scales[..., half:]))


class QuantizedLayer(CacheLayerMixin):  # type: ignore[misc]
    """Wraps a layer of the kind that it replaces, whose keys are the codes and values the scales.

    Its own `keys` and `values` are dequantised copies, which cannot be assigned.
    """

    def __init__(self, plain: CacheLayerMixin, recipe: CacheRecipe) -> None:
        length = plain.get_max_length()
        self.stored = type(plain)(max_cache_len=length, sliding_window=length)
        self.recipe, self.dtype, self.k_size = recipe, torch.float32, 0
        self.is_compileable, self.is_sliding = plain.is_compileable, plain.is_sliding
        self.is_croppable = getattr(plain, "is_croppable", False)
        self.record_past = getattr(plain, "record_past", False)

    def update(self, key: Tensor, value: Tensor, *_: object, **__: object) -> tuple[Cached, Cached]:
        """Takes [batch, kv heads, tokens, size], and gives what the new tokens may attend to."""
        *rows, self.k_size = key.shape
        self.dtype, recipe = value.dtype, self.recipe
        codes = key.new_empty(*rows, self.k_size + value.shape[3], dtype=torch.int8)
        scales = key.new_empty(*rows, recipe.scale_bytes // 2, dtype=torch.float32)
        inputs = key, value, codes, scales, torch.arange(rows[0] * rows[2], device=key.device)
        if may_replay():
            sources: tuple[Tensor, ...] = ()
            replayed(self._quantize, inputs, own_tensors(recipe), (QuantizedLayer, type(recipe)))
        else:
            sources = tuple(x for x in (key, value) if x.requires_grad)
            self._quantize(*inputs)
        codes, scales = self.stored.update(codes, scales.view(torch.int8))
        cached = Cached(codes, scales, self.k_size, self.dtype, recipe, sources)
        return cached, cached

    def _quantize(
        self, key: Tensor, value: Tensor, codes: Tensor, scales: Tensor, slots: Tensor
    ) -> None:
        k, v = (x.detach().transpose(1, 2).flatten(0, 1).to(value.dtype) for x in (key, value))
        k_to, v_to = self._as_cached(codes, scales).operands()
        append_kv(k, v, k_to, v_to, slots, **self.recipe.append_options())

    def _as_cached(self, codes: Tensor, scales: Tensor) -> Cached:
        return Cached(codes, scales, self.k_size, self.dtype, self.recipe)

    def lazy_initialization(self, *_: Tensor) -> None:
        """`update` initialises the wrapped layer."""

    @property
    def keys(self) -> Tensor | None:
        if not self.is_initialized:
            return None
        return self.recipe.restore_keys(self._dequantized(0)).transpose(1, 2).to(self.dtype)

    @property
    def values(self) -> Tensor | None:
        return self._dequantized(1).transpose(1, 2).to(self.dtype) if self.is_initialized else None

    def _dequantized(self, which: int) -> Tensor:
        return dequantize(self._as_cached(self.stored.keys, self.stored.values).operands()[which])

    def __getattr__(self, name: str) -> object:
        """The rest of a layer's state, such as `is_initialized` and `max_cache_len`."""
        if "stored" not in vars(self) or name.startswith("__"):  # As while it is being copied.
            raise AttributeError(name)
        return getattr(self.stored, name)

    def get_mask_sizes(self, query_length: int) -> Any:  # noqa: ANN401
        return self.stored.get_mask_sizes(query_length)

    def get_seq_length(self) -> Any:  # noqa: ANN401
        return self.stored.get_seq_length()

    def get_max_length(self) -> Any:  # noqa: ANN401
        return self.stored.get_max_length()

    @property
    def record_past(self) -> bool:
        return getattr(self.stored, "record_past", False)

    @record_past.setter
    def record_past(self, wanted: bool) -> None:
        self.stored.record_past = wanted

    def activate_past_recording(self, **_: object) -> None:
        self.record_past = True


def _on_stored(name: str) -> Callable[..., None]:
    def method(layer: QuantizedLayer, *args: object, **kwargs: object) -> None:
        getattr(layer.stored, name)(*args, **kwargs)

    return method


_CHANGES = "reset crop reorder_cache batch_repeat_interleave batch_select_indices offload prefetch"
for _name in _CHANGES.split():
    setattr(QuantizedLayer, _name, _on_stored(_name))
