"""A float64 result is too slow to compute whole, so errors are measured on blocks of rows."""

import itertools
import math
from collections.abc import Sequence
from typing import TypeAlias

import torch

from benchmarks.model import Measure
from benchmarks.timing import Tensors

Index: TypeAlias = slice | tuple[int | slice, ...]

ROWS_PER_RUN = 64
RUNS_PER_MATRIX = 4


def spread_runs(offsets: Sequence[int]) -> list[tuple[int, slice]]:
    """Evenly spread row blocks of each group, with its first and last."""
    steps = RUNS_PER_MATRIX - 1 if len(offsets) == 2 else 1
    runs = []
    for group, (begin, end) in enumerate(itertools.pairwise(offsets)):
        room = max(end - begin - ROWS_PER_RUN, 0)
        starts = sorted({begin + room * step // steps for step in range(steps + 1)})
        runs += [(group, slice(s, min(s + ROWS_PER_RUN, end))) for s in starts if s < end]
    return runs


def is_finite(output: torch.Tensor) -> bool:
    """Finds poison left outside the sampled rows. PyTorch has no such test for 8 bits."""
    return bool((output.half() if output.element_size() == 1 else output).isfinite().all())


def worst_run(shape: tuple[int, ...], expected: Sequence[tuple[Index, torch.Tensor]]) -> Measure:
    """The largest relative L2 error among the row blocks of one output."""

    def measure(outputs: Tensors) -> float:
        (out,) = outputs
        if out.shape != shape or not is_finite(out):
            return math.inf
        return max(float((out[run] - want).norm() / want.norm()) for run, want in expected)

    return measure
