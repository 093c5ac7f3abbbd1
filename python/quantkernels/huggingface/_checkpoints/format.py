"""What the readers of all formats share."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from typing import Any, TypeAlias

from quantkernels.huggingface._checkpoints.files import Parts
from quantkernels.huggingface._layers import Weight

Settings: TypeAlias = Mapping[str, Any]


class Format(ABC):
    """Made from a `quantization_config`, which it refuses unless it understands it."""

    # Whether a layer's experts are one tensor, rather than a matrix each.
    has_stacks = False

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        # The names of the int8 parts of attention layers, and the shapes of their statistics.
        self.attention: Mapping[str, list[int]] = {}

    @abstractmethod
    def read(self, parts: Parts) -> Weight: ...


def choice(settings: Settings, key: str, known: Collection[Any], default: object = None) -> Any:  # noqa: ANN401
    """A setting that has one of the `known` values. Words come back in lower case."""
    given = default if settings.get(key) is None else settings[key]
    value = given.lower() if isinstance(given, str) else given
    if value not in [*known]:
        raise NotImplementedError(
            f"from_pretrained: the checkpoint's {key} is {given!r}, which is not understood; "
            f"known are {', '.join(map(str, known))}"
        )
    return value
