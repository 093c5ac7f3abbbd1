"""Subclasses of a model's own modules, which transformers still knows by their class."""

from functools import cache
from typing import Any


@cache
def mixed(mixin: type, original: type, name: str) -> type:
    """The subclass of both. It has no importable name, so its instances pickle by its parents'."""

    def reduce(module: Any, _protocol: int) -> tuple[object, ...]:  # noqa: ANN401
        return _blank, (mixin, original, name), module.__getstate__()

    return type(name, (mixin, original), {"__reduce_ex__": reduce, "__module__": mixin.__module__})


def _blank(mixin: type, original: type, name: str) -> object:
    return object.__new__(mixed(mixin, original, name))
