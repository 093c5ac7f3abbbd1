"""Writes into the caller's views, such as `cache[layer]`, from compiled code.

PyTorch functionalises a write to a view as a write to its base, and later rebuilds the view, which
goes wrong in three ways. Inductor has no lowering for `sym_storage_offset`, and takes a symbolic
offset to be 0. If the base is itself a view, its own offset is counted twice in a slice, and by
PyTorch 2.11 in any view. So each writing operator has a second overload, which takes the bases and
each view's place in one, and rebuilds the views as it runs.
"""

import re
from collections.abc import Callable, Sequence
from itertools import combinations
from typing import Any, cast

import torch
from torch import Tensor

from quantkernels._core import private

_WRITTEN = re.compile(r"Tensor\(\w!\)\??")

_library = torch.library.Library("quantkernels", "FRAGMENT")
_library.define("mark_written(Tensor(a!) tensor, Tensor[] after) -> ()")
_library.impl("mark_written", lambda *_: None, "CompositeExplicitAutograd")


def written_arguments(schema: str) -> list[int]:
    return [index for index, text in enumerate(schema.split(",")) if _WRITTEN.search(text)]


def schema_for_bases(schema: str) -> str:
    """A place stands in for each written tensor. `_write_bases` explains the last two."""
    last = ", Tensor(a!)[] bases, Tensor[] siblings) -> ()"
    return _WRITTEN.sub("SymInt[]?", schema).replace(") -> ()", last)


def write_in_bases(kernel: Callable[..., None], written: list[int], *args: Any) -> None:  # noqa: ANN401
    *arguments, bases, siblings = args
    for index in written:
        if arguments[index] is not None:
            arguments[index] = _view_at(arguments[index], bases + siblings)
    kernel(*arguments)


def guard_interleaved_inputs(written: list[Tensor]) -> None:
    """A graph that writes inputs such as `kv[i, :, 0]` and `kv[i, :, 1]` takes them as one base.

    Static offsets are then fixed at the first call's, and PyTorch does not check them.
    """
    for storage in {tensor.untyped_storage() for tensor in written}:
        inputs = [
            (tensor, source)
            for tensor, source in private.graph_inputs()
            if shares_storage(tensor, storage) and isinstance(tensor.storage_offset(), int)
        ]
        if any(_interleave(a, b) for (a, _), (b, _) in combinations(inputs, 2)):
            for _, source in inputs:
                private.guard_storage_offset(source)


def shares_storage(tensor: Tensor, storage: torch.UntypedStorage) -> bool:
    return tensor.layout is torch.strided and tensor.untyped_storage() is storage


def _interleave(a: Tensor, b: Tensor) -> bool:
    def end(x: Tensor) -> int:
        last = sum((size - 1) * stride for size, stride in zip(x.shape, x.stride(), strict=True))
        return cast(int, x.storage_offset() + last + 1)

    return bool(a.storage_offset() < end(b) and b.storage_offset() < end(a))


def write_in_copies(overload: Callable[..., None], written: list[int], args: Sequence[Any]) -> None:
    """For views whose bases are not known."""
    copies = [a.clone() if i in written and a is not None else a for i, a in enumerate(args)]
    overload(*copies)
    for index in written:
        if args[index] is not None:
            args[index].copy_(copies[index])


def functionalize_by_bases(
    overload: Any,  # noqa: ANN401
    for_bases: Callable[..., None],
    written: list[int],
) -> None:
    """Has `for_bases` replace `overload` when a traced program is functionalised."""

    def functionalize(mode: Any, _: object, __: object, args: Any, ___: object) -> None:  # noqa: ANN401
        found = {i: _base_or_self(args[i]) for i in written if args[i] is not None}
        with mode:
            # `view(dtype)` and `detach()` hide a base.
            if hidden := [i for i, base in found.items() if not private.is_base(base)]:
                write_in_copies(overload, hidden, args)
            else:
                _write_bases(for_bases, found, args)

    torch.library.register_torch_dispatch(
        overload, private.functional_mode, functionalize, lib=_library
    )


def _write_bases(
    for_bases: Callable[..., None], found: dict[int, Tensor], args: Sequence[Any]
) -> None:
    """Inductor copies all but one of a call's written inputs that share a storage, as K and V may.

    So the others, the siblings, pass as if only read. A mark before the call gives each a version
    that nothing else reads, and one after it gives the version that later readers see.
    """
    bases: list[Tensor] = []
    siblings: list[Tensor] = []
    for base in {id(base): base for base in found.values()}.values():
        is_sibling = any(_storage_of(base) is _storage_of(known) for known in bases)
        (siblings if is_sibling else bases).append(base)
    order = [id(base) for base in bases + siblings]
    places = list(args)
    for index, base in found.items():
        places[index] = [order.index(id(base)), *_geometry(args[index], base)]
    for sibling in siblings:
        torch.ops.quantkernels.mark_written(sibling, [])
    for_bases(*places, bases, siblings)
    for sibling in siblings:
        torch.ops.quantkernels.mark_written(sibling, bases)


def _base_or_self(tensor: Tensor) -> Tensor:
    base: Tensor | None = private.base_of(tensor)
    return tensor if base is None else base


def _storage_of(base: Tensor) -> object:
    return private.unwrap_functional(base).untyped_storage()


def _geometry(view: Tensor, base: Tensor) -> list[int]:
    if view is base:
        return []
    # Inductor evaluates arithmetic rightly. Being negative, this never simplifies to an offset.
    offset = cast(int, base.storage_offset() - view.storage_offset() - 1)
    return [offset, *view.shape, *view.stride()]


def _view_at(place: Sequence[int], bases: Sequence[Tensor]) -> Tensor:
    """A place is the base's index and the view's `_geometry`."""
    base = bases[place[0]]
    if len(place) == 1:
        return base
    strides = len(place) // 2 + 1
    return base.as_strided(place[2:strides], place[strides:], base.storage_offset() - 1 - place[1])
