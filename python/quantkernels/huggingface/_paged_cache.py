"""Writes and reads the paged KV cache of transformers' continuous batching.

That cache owns the memory and its allocation. A token's K or V is one row of it: all the heads'
values, or their 8-bit codes and then any scales.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NoReturn, TypeAlias

import torch
from torch import Tensor

from quantkernels._core.quantized import Operand
from quantkernels._ops.append_kv import append_kv
from quantkernels.huggingface._cache_layer import CacheRecipe

# The slots of the new tokens, and the keywords that locate all the keys for attention.
_Places: TypeAlias = tuple[Tensor, dict[str, Any]]
# The fastest kernels need rows that begin at multiples of this.
_ROW_ALIGNMENT = 16
_COMPUTES_WITH_CACHE = (
    "paged_attention: the model computes with its cached keys or values, which stay in their "
    "pages here; call generate_batch outside the context"
)


@dataclass(frozen=True)
class Paged:
    """Keys or values on their way to attention, with the keywords that locate each sequence's."""

    operand: Operand
    recipe: CacheRecipe | None
    keywords: Mapping[str, Any]

    def __getattr__(self, name: str) -> NoReturn:
        """A model that treats this as a tensor gets the cause."""
        raise AttributeError(_COMPUTES_WITH_CACHE)

    @classmethod
    def __torch_function__(cls, *_: object, **__: object) -> NoReturn:
        raise NotImplementedError(_COMPUTES_WITH_CACHE)


class PagedCache:
    """Stands in for transformers' cache during a forward pass. `recipes` are by layer."""

    def __init__(self, cache: Any, recipes: Mapping[int, CacheRecipe]) -> None:  # noqa: ANN401
        self._cache, self._recipes = cache, recipes
        self._places: dict[int, _Places] = {}  # By allocator, whose layers share them

    def __getattr__(self, name: str) -> object:
        return getattr(self._cache, name)

    def update(
        self, key: Tensor, value: Tensor, layer_idx: int, kwargs: dict[str, Any]
    ) -> tuple[Paged, Paged] | tuple[Tensor, Tensor]:
        """Takes [1, kv heads, tokens, size], and the keywords that describe the batch."""
        rows = _Rows(self._recipes.get(layer_idx), key.shape[1], key.shape[3], value.dtype)
        k, v = (x[0].transpose(0, 1).to(value.dtype) for x in (key, value))
        allocators = getattr(self._cache, "layer_to_allocator", None)
        if allocators is None:  # transformers is measuring what the layers store.
            stored = (key, value) if rows.recipe is None else _heads_first(rows.new(k), rows.new(v))
            self._cache.update(*stored, layer_idx, kwargs)
            return key, value
        allocator = allocators[layer_idx]
        if not hasattr(allocator, "num_key_value_heads"):  # MLA computes with what it has cached.
            gathered: tuple[Tensor, Tensor] = self._cache.update(key, value, layer_idx, kwargs)
            return gathered
        if allocator.supports_block_table:
            if allocator.index not in self._places:
                self._places[allocator.index] = _find_places(allocator, kwargs)
            slots, keywords = self._places[allocator.index]
            k_pages, v_pages = _pages_of(allocator, layer_idx)
            paged = rows.paged(k_pages, v_pages, keywords)
            rows.append(k, v, paged[0].operand, paged[1].operand, slots)
            return paged

        # A sliding window's pages are a ring, from which transformers gathers the window.
        if rows.recipe is not None:
            k_rows, v_rows = rows.new(k), rows.new(v)
            as_pages = rows.operands(k_rows[:, None], v_rows[:, None])
            rows.append(k, v, *as_pages, torch.arange(len(k), device=k.device))
            k, v = k_rows, v_rows
        key, value = self._cache.update(*_heads_first(k, v), layer_idx, kwargs)
        keywords = {
            "cu_seqlens_k": kwargs["cu_seq_lens_k"],
            "max_seqlen_k": kwargs["max_length_k"],
            "window": (allocator.sliding_window - 1, 0),
        }
        return rows.paged(key[0].transpose(0, 1), value[0].transpose(0, 1), keywords)


@dataclass(frozen=True)
class _Rows:
    """How one layer's tokens are stored. With a recipe, transformers sees one wide head."""

    recipe: CacheRecipe | None
    heads: int
    size: int
    dtype: torch.dtype

    def new(self, x: Tensor) -> Tensor:
        assert self.recipe is not None
        used = self.heads * (self.size + self.recipe.scale_bytes)
        width = (used + -used % _ROW_ALIGNMENT) // self.dtype.itemsize
        return x.new_zeros(len(x), 1, width)

    def operands(self, k_rows: Tensor, v_rows: Tensor) -> tuple[Operand, Operand]:
        if self.recipe is None:
            return k_rows, v_rows
        return self.recipe.as_operands(self._split(k_rows), self._split(v_rows))

    def append(self, k: Tensor, v: Tensor, k_to: Operand, v_to: Operand, slots: Tensor) -> None:
        options = {} if self.recipe is None else self.recipe.append_options()
        append_kv(k, v, k_to, v_to, slots, **options)

    def paged(
        self, k_rows: Tensor, v_rows: Tensor, keywords: dict[str, Any]
    ) -> tuple[Paged, Paged]:
        k, v = self.operands(k_rows, v_rows)
        return Paged(k, self.recipe, keywords), Paged(v, self.recipe, keywords)

    def _split(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """The bytes of each head's codes, and of its scale."""
        assert self.recipe is not None
        codes, scales = self.heads * self.size, self.heads * self.recipe.scale_bytes
        whole = rows[..., 0, :].view(torch.int8)
        return (
            whole[..., :codes].unflatten(-1, (self.heads, self.size)),
            whole[..., codes : codes + scales].unflatten(-1, (self.heads, self.recipe.scale_bytes)),
        )


def _heads_first(k: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
    return k.transpose(0, 1)[None], v.transpose(0, 1)[None]


def _pages_of(allocator: Any, layer: int) -> list[Tensor]:  # noqa: ANN401
    """transformers numbers rows through a block, which has a page of K and of V for each layer."""
    step = allocator.block_physical_stride // allocator.tokens_per_page
    return [each[::step] for each in allocator.get_cache_for_block_table(layer)]


def _find_places(allocator: Any, kwargs: dict[str, Any]) -> _Places:  # noqa: ANN401
    page_size, block_rows = allocator.tokens_per_page, allocator.block_physical_stride
    written, read = kwargs["write_index"][allocator.index], kwargs["read_index"][allocator.index]
    every_key = read if len(read) else written  # A batch of whole prompts has no `read_index`.
    offsets = kwargs["cu_seq_lens_k"][allocator.layer_type]
    first_keys = torch.arange(
        0, kwargs["max_length_k"][allocator.layer_type], page_size, device=written.device
    )
    places = (offsets[:-1, None] + first_keys).clamp(max=len(every_key) - 1)
    keywords = {"page_table": every_key[places] // block_rows, "kv_lengths": offsets.diff()}
    return written // block_rows * page_size + written % block_rows, keywords
