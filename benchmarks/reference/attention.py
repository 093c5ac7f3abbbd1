"""Attention in float64, on sampled blocks of rows of [batch, tokens, heads, size] tensors."""

import itertools
import math
import random

import torch

from benchmarks.model import Measure
from benchmarks.reference.sampling import ROWS_PER_RUN, worst_run
from benchmarks.timing import Tensors

MOST_RUNS = 16


def sample_runs(batch: int, queries: int, heads: int) -> list[tuple[int, slice, int]]:
    """Every row block of a small problem; of a large one, the first, the last and a seeded few."""
    rows = [slice(row, row + ROWS_PER_RUN) for row in range(0, queries, ROWS_PER_RUN)]
    runs = list(itertools.product(range(batch), rows, range(heads)))
    if len(runs) <= MOST_RUNS:
        return runs
    return [runs[0], *random.Random(0).sample(runs[1:-1], MOST_RUNS - 2), runs[-1]]


def measure_against(operands: Tensors, causal: bool) -> Measure:
    """The worst row block's relative L2 error. Operands are q, k and v, then any scales."""
    q, k = operands[:2]
    batch, queries, heads, size = q.shape
    keys, group = k.shape[1], heads // k.shape[2]

    def real(operand: int, sequence: int, head: int) -> torch.Tensor:
        values = operands[operand]
        result = values[sequence, :, head].double()
        if len(operands) > 3:
            scales = operands[3 + operand].expand(batch, -1, values.shape[2], 1)[sequence, :, head]
            result *= scales.repeat_interleave(len(result) // len(scales), 0)
        return result

    def attend(sequence: int, rows: slice, head: int) -> torch.Tensor:
        scores = real(0, sequence, head)[rows] @ real(1, sequence, head // group).T / size**0.5
        if causal:
            hidden = torch.ones_like(scores, dtype=torch.bool).triu(rows.start + keys - queries + 1)
            scores = scores.masked_fill(hidden, -math.inf)
        return torch.softmax(scores, -1) @ real(2, sequence, head // group)

    expected = [(run, attend(*run)) for run in sample_runs(batch, queries, heads)]
    return worst_run((*q.shape[:3], operands[2].shape[3]), expected)
