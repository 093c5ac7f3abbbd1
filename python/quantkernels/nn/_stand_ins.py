"""Helps objects that stand in for a tensor to implement `__torch_function__`."""

from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")


def map_instances(kind: type[T], function: Callable[[T], object], value: object) -> Any:  # noqa: ANN401
    """Applies `function` to each `kind` in nested lists, tuples and dicts."""
    if isinstance(value, kind):
        return function(value)
    if isinstance(value, dict):
        return {key: map_instances(kind, function, item) for key, item in value.items()}
    if isinstance(value, (list, tuple)) and type(value) in (list, tuple):
        return type(value)(map_instances(kind, function, item) for item in value)
    return value
