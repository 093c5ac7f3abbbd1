"""The shapes and types of a processor's matrix (MMA) instructions."""

import re
from dataclasses import dataclass

import torch

from quantkernels import _native
from quantkernels._core.build import _words


@dataclass(frozen=True)
class MatrixCombination:
    """D = A @ B + C, where A is M x K and B is K x N.

    For each dimension, a maximum that is not 0 allows any size up to it; otherwise the size is
    exact. Types are names such as "bf16" and "sint8". `used_by` lists the operations whose
    instances in this build issue the instruction. A block-scaled instruction takes a scale of
    `scale_type` for each `scale_block` of K, in each row of A and each column of B.
    """

    max_msize: int
    max_nsize: int
    max_ksize: int
    msize: int
    nsize: int
    ksize: int
    atype: str
    btype: str
    ctype: str
    dtype: str
    target: str
    instruction: str
    used_by: tuple[str, ...]
    scale_type: str | None = None
    scale_block: int = 0


def _gpu_index(device: torch.device) -> int | None:
    if device.type == "cpu":
        return None
    if device.type != "cuda":
        raise ValueError(f"matrix_combinations: the device is {device}; use cpu or cuda")
    if device.index is not None:
        return device.index
    return torch.cuda.current_device() if torch.cuda.is_initialized() else 0


def matrix_combinations(device_or_target: torch.device | str, /) -> list[MatrixCombination]:
    """The rows of a device ("cpu", "cuda:0") or of a target ("sm_90", "gfx942", "amx").

    A target needs no such device. Among rows of the same types, the unscaled come first. Among
    those of the same scales, the largest shape does.
    """
    if isinstance(device_or_target, torch.device):
        rows = _native.device_matrix_combinations(_gpu_index(device_or_target))
    elif not isinstance(device_or_target, str):
        raise ValueError(
            f"matrix_combinations: the argument is {device_or_target!r}; "
            "pass a torch.device, or a name such as 'cuda:0' or 'sm_90'"
        )
    elif re.fullmatch(r"cpu|cuda(:(0|[1-9][0-9]?))?", name := device_or_target.strip().lower()):
        return matrix_combinations(torch.device(name))
    else:
        rows = _native.target_matrix_combinations(device_or_target)
    return [MatrixCombination(*row[:-3], _words(row[-3]), *row[-2:]) for row in rows]
