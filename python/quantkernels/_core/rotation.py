"""What the package itself must know of the Hadamard rotation."""

import torch
from torch import Tensor

from quantkernels._core.quantized import Operand, Quantized


def rotation_of(operand: Operand) -> int | None:
    return operand.hadamard if isinstance(operand, Quantized) else None


def require_same_rotation(
    operation: str, a: Operand, b: Operand, names: tuple[str, str] = ("a", "b")
) -> None:
    """The rotations of a product's operands cancel only if they are the same."""
    if rotation_of(a) != rotation_of(b):
        raise ValueError(
            f"{operation}: {names[0]} has hadamard={rotation_of(a)}, but {names[1]} has "
            f"hadamard={rotation_of(b)}; quantise both with the same"
        )


def rotated_back(x: Tensor, order: int) -> Tensor:
    """The inverse of the rotation, which is also its gradient."""
    columns = torch.arange(order, device=x.device)
    parity = (columns[:, None] & columns) ^ (columns & columns >> 1)
    for shift in 4, 2, 1:
        parity = parity ^ parity >> shift
    matrix: Tensor = (1 - 2 * (parity & 1)).float() * order**-0.5
    return (x.float().reshape(-1, order) @ matrix).reshape(x.shape).to(x.dtype)
