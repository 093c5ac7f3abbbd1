"""What calls leave for `replay` while it records."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import NamedTuple

from torch import Tensor


class Launch(NamedTuple):
    function: Callable[..., None]
    operation: str
    slots: tuple[object, ...]
    outputs: list[Tensor]


# While it holds a list, that gets each direct launch, and None for each input that one copies.
RECORDED: ContextVar[list[Launch | None] | None] = ContextVar("recorded launches", default=None)
