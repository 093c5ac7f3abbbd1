"""What a model's scale mode means for each kind of operand."""

from typing import NamedTuple

from quantkernels._core.arguments import read_word


class Blocks(NamedTuple):
    activation: tuple[int, ...] | None
    weight: tuple[int, ...] | None
    attention: tuple[int, ...] | None


SCALE_MODES = {
    "tensor": Blocks(None, None, None),
    # Scales per token would keep attention from its fastest kernels, so these are per head.
    "row": Blocks((0,), (1, 0), (1, 0, 1, 0)),
    "block": Blocks((128,), (128, 128), (1, 128, 1, 0)),
}


def read_scale_mode(name: str, scale_mode: object) -> str:
    mode = read_word(name, scale_mode)
    if mode is None or mode not in SCALE_MODES:
        raise ValueError(f"{name} is {scale_mode!r}; use one of {', '.join(SCALE_MODES)}")
    return mode
