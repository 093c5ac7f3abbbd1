"""Attention in float64, on sampled blocks of rows of [batch, tokens, heads, size] tensors."""

import itertools
import math
import random

import torch

from benchmarks.model import Measure
from benchmarks.reference.sampling import ROWS_PER_RUN, spread_runs, worst_run
from benchmarks.timing import Tensors

MOST_RUNS = 16
# So many queries are differentiated at a time, which bounds the memory that float64 takes.
GRADIENT_ROWS = 512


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


def measure_gradients(causal: bool, *tensors: torch.Tensor) -> Measure:
    """By autograd, for the last sequence's last GQA group, from `attention_backward`'s tensors."""
    dout, q, k, v = tensors[:4]
    group = q.shape[2] // k.shape[2]
    heads = slice(-group, None), slice(-1, None), slice(-1, None)
    leaves = [
        x[-1, :, own].double().requires_grad_() for x, own in zip((q, k, v), heads, strict=True)
    ]
    for first in range(0, q.shape[1], GRADIENT_ROWS):
        rows = slice(first, first + GRADIENT_ROWS)
        with torch.enable_grad():
            scores = leaves[0][rows].transpose(0, 1) @ leaves[1][:, 0].T / q.shape[3] ** 0.5
            if causal:
                hidden = torch.ones_like(scores[0], dtype=torch.bool).triu(first + 1)
                scores = scores.masked_fill(hidden, -math.inf)
            out = (scores.softmax(-1) @ leaves[2][:, 0]).transpose(0, 1)
        out.backward(dout[-1, rows, heads[0]].double())

    def measure_of(like: torch.Tensor, own: slice, exact: torch.Tensor | None) -> Measure:
        assert exact is not None
        runs = [rows for _, rows in spread_runs([0, len(exact)])]
        return worst_run(like.shape, [((-1, rows, own), exact[rows]) for rows in runs])

    measures = list(map(measure_of, (q, k, v), heads, (leaf.grad for leaf in leaves)))
    return lambda outputs: max(measure((x,)) for measure, x in zip(measures, outputs, strict=True))
