"""GEMM in float64, on sampled blocks of rows."""

import torch

from benchmarks.model import Measure
from benchmarks.reference.sampling import spread_runs, worst_run

# A multiple of any block, which bounds the memory that float64 takes.
COLUMNS_PER_STEP = 2048


def spread(scales: torch.Tensor, size: int, axis: int) -> torch.Tensor:
    """A scale for each of `size` places. A block is a power of two, and the last may be short."""
    block = 1 << ((size - 1) // scales.shape[axis]).bit_length()
    return scales.index_select(axis, torch.arange(size, device=scales.device) // block)


def real(values: torch.Tensor, scales: torch.Tensor | None, rows: slice) -> torch.Tensor:
    """Some rows of a matrix."""
    part = values[rows].double()
    if scales is None:
        return part
    return part * spread(spread(scales, len(values), 0)[rows], values.shape[1], 1)


def measure_against(*inputs: torch.Tensor) -> Measure:
    """The worst row block's relative L2 error. Inputs are a and b, then any scales and offsets."""
    a, b = inputs[:2]
    a_scales, b_scales = inputs[2:4] or (None, None)
    is_grouped = b.dim() == 3
    n = b.shape[-2]

    def multiply(group: int, rows: slice) -> torch.Tensor:
        left = real(a, a_scales, rows)
        values = b[group] if is_grouped else b
        scales = b_scales[group] if is_grouped and b_scales is not None else b_scales
        steps = (slice(i, i + COLUMNS_PER_STEP) for i in range(0, n, COLUMNS_PER_STEP))
        return torch.cat([left @ real(values, scales, step).T for step in steps], 1)

    runs = spread_runs(inputs[4].tolist() if is_grouped else [0, len(a)])
    return worst_run((len(a), n), [(rows, multiply(group, rows)) for group, rows in runs])
