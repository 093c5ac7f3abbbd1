"""What a scale mode means for a linear layer's input and weight."""

from typing import Any, NamedTuple

from torch import Tensor

from quantkernels._core.arguments import read_word


class Blocks(NamedTuple):
    activation: tuple[int, ...]
    weight: tuple[int, ...]


# No activation scale spans tokens: one outlier token would cost the others their precision, and a
# token's result would depend on later ones.
SCALE_MODES = {
    "tensor": Blocks((0,), (0, 0)),
    "row": Blocks((0,), (1, 0)),
    "block": Blocks((128,), (128, 128)),
}


def read_scale_mode(name: str, scale_mode: object) -> str:
    mode = read_word(name, scale_mode)
    if mode is None or mode not in SCALE_MODES:
        raise ValueError(f"{name} is {scale_mode!r}; use one of {', '.join(SCALE_MODES)}")
    return mode


def activation_scaling(x: Tensor, scale_mode: str) -> dict[str, Any]:
    """The keywords with which `quantize` or a norm makes a linear layer's input."""
    block = SCALE_MODES[scale_mode].activation
    if scale_mode != "block":
        return {"block": block}
    # GEMM reads block scales fastest when those of neighbouring rows are adjacent.
    strides = [1]
    for size in reversed(x.shape[:-1]):
        strides.insert(0, strides[0] * max(size, 1))
    return {"block": block, "scale_strides": (*strides[1:], strides[0])}
