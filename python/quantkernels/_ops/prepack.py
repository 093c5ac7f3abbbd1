"""Weights in the layout that their device multiplies fastest."""

from typing import Any

import torch
from torch import Tensor

from quantkernels import _native, _operators
from quantkernels._core.arguments import DType, read_real_type
from quantkernels._core.call import Call
from quantkernels._core.operator import new_like
from quantkernels._core.quantized import Quantized, register_as_pytree, replaced
from quantkernels._formats import FOUR_BIT, GEMM_OUT_TYPES

_HALF_TYPES = {torch.bfloat16: "bf16", torch.float16: "fp16"}


class Prepacked(Quantized):
    """Only the library sees its interleaved codes. Whatever else reads `values` gets plain ones,
    so a slice, a copy or a file is right on every device and in every release."""

    is_prepacked = True

    def __init__(self, weight: Quantized, codes: Tensor) -> None:
        vars(self).update((name, part) for name, part in vars(weight).items() if name != "values")
        self._codes = codes

    @property
    def stored_values(self) -> Tensor:
        return self._codes

    @property
    def values(self) -> Tensor:  # type: ignore[override]
        return _reordered(self, "interleaved", "plain")

    def to(self, device: torch.device | str | int) -> Quantized:
        stays = isinstance(device, (torch.device, str, int)) and (
            self._codes.new_empty(0, device=device).device == self.device
        )
        return self if stays else replaced(self).to(device)

    def __reduce__(self) -> tuple[Any, ...]:
        saved = replaced(self)
        return Quantized, (saved.values, saved.scales, saved.block, saved.dtype), vars(saved)


register_as_pytree(Prepacked)


def prepack(weight: Quantized, *, activation_dtype: DType = torch.bfloat16) -> Quantized:
    """Returns the weight in the layout that its device multiplies fastest.

    `gemm`, `moe` and `dequantize` take the result like the weight itself, and it is the weight
    itself where the plain layout is the fastest. Otherwise `is_prepacked` is set, and each read of
    `values` makes a copy in the plain layout. Compiled code gets the weight itself.

    Args:
        weight: [N, K] or [G, N, K].
        activation_dtype: That of `gemm`'s a. The result also works with any other.
    """
    if not isinstance(weight, Quantized):
        raise ValueError(f"prepack: weight is of type {type(weight).__name__}; use a Quantized")
    a_type = read_real_type("prepack: activation_dtype", activation_dtype, GEMM_OUT_TYPES)
    if weight.is_prepacked or weight.dtype not in FOUR_BIT or a_type not in _HALF_TYPES:
        return weight
    if torch.compiler.is_compiling() or weight.values.is_meta:  # There is no device to ask.
        return weight
    # The new codes will be dense, wherever the given ones lie.
    like = replaced(weight, values=new_like(weight.values, torch.uint8))
    parts = Call("prepack").extended_operand("weight", like)
    is_faster = _native.prefers_interleaved((*parts, _HALF_TYPES[a_type]))
    return interleaved(weight) if is_faster else weight


def interleaved(weight: Quantized) -> Prepacked:
    return Prepacked(weight, _reordered(weight, "plain", "interleaved"))


def _reordered(weight: Quantized, before: str, after: str) -> Tensor:
    call = Call("prepack")
    given = call.tensor("weight", weight.stored_values)
    codes = new_like(given, torch.uint8)
    _operators.prepack(call, (given, weight.dtype), (codes, weight.dtype), before, after)
    return codes
