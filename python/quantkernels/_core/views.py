"""Writes into the caller's views, such as `cache[layer]`, from compiled code.

PyTorch functionalises a write to a view as a write to its base, and later rebuilds the view, which
goes wrong in three ways. Inductor has no lowering for `sym_storage_offset`, and takes a symbolic
offset to be 0. If the base is itself a view, its own offset is counted twice in a slice, and by
PyTorch 2.11 in any view. So each writing operator has a second overload, which takes the bases and
each view's place in one, and rebuilds the views as it runs.
"""

import re
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from quantkernels._core import private

_WRITTEN = re.compile(r"Tensor\(\w!\)\??")


def written_arguments(schema: str) -> list[int]:
    return [index for index, text in enumerate(schema.split(",")) if _WRITTEN.search(text)]


def schema_for_bases(schema: str) -> str:
    """A place stands in for each written tensor, and the bases come last."""
    return _WRITTEN.sub("SymInt[]?", schema).replace(") -> ()", ", Tensor(a!)[] bases) -> ()")


def write_in_bases(kernel: Callable[..., None], written: list[int], *args: Any) -> None:  # noqa: ANN401
    *arguments, bases = args
    for index in written:
        if arguments[index] is not None:
            arguments[index] = _view_at(arguments[index], bases)
    kernel(*arguments)


def write_in_copies(overload: Callable[..., None], written: list[int], args: Sequence[Any]) -> None:
    """For views whose bases are not known."""
    copies = [a.clone() if i in written and a is not None else a for i, a in enumerate(args)]
    overload(*copies)
    for index in written:
        if args[index] is not None:
            args[index].copy_(copies[index])


def functionalize_by_bases(
    library: torch.library.Library,
    overload: Any,  # noqa: ANN401
    for_bases: object,
    written: list[int],
) -> None:
    """Has `for_bases` replace `overload` wherever a traced program writes a view."""

    def functionalize(mode: Any, _: object, types: object, args: Any, kwargs: object) -> object:  # noqa: ANN401
        found = {i: _base_or_self(args[i]) for i in written if args[i] is not None}
        # `view(dtype)` and `detach()` hide a base.
        if hidden := [i for i, base in found.items() if not private.is_base(base)]:
            with mode:
                return write_in_copies(overload, hidden, args)
        if all(base is args[i] for i, base in found.items()):
            return mode.__torch_dispatch__(overload, types, args, kwargs)
        bases: list[Tensor] = []
        places = [_place_of(a, found[i], bases) if i in found else a for i, a in enumerate(args)]
        return mode.__torch_dispatch__(for_bases, types, (*places, bases), kwargs)

    torch.library.register_torch_dispatch(
        overload, private.functional_mode, functionalize, lib=library
    )


def _base_or_self(tensor: Tensor) -> Tensor:
    base: Tensor | None = private.base_of(tensor)
    return tensor if base is None else base


def _place_of(view: Tensor, base: Tensor, bases: list[Tensor]) -> list[int]:
    """The base's index, the offset, the sizes and the strides. Adds a new base to `bases`."""
    index = next((i for i, known in enumerate(bases) if known is base), len(bases))
    if index == len(bases):
        bases.append(base)
    if view is base:
        return [index]
    # Inductor evaluates arithmetic rightly. Being negative, this never simplifies to an offset.
    offset = base.storage_offset() - view.storage_offset() - 1
    return [index, offset, *view.shape, *view.stride()]


def _view_at(place: Sequence[int], bases: Sequence[Tensor]) -> Tensor:
    base = bases[place[0]]
    if len(place) == 1:
        return base
    strides = len(place) // 2 + 1
    return base.as_strided(place[2:strides], place[strides:], base.storage_offset() - 1 - place[1])
