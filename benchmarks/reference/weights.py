"""GEMM in float64 with weights that may have 4 bits, zero points and a tensor scale."""

import quantkernels as qk
import torch

from benchmarks.model import Measure
from benchmarks.reference.gemm import COLUMNS_PER_STEP, real, spread
from benchmarks.reference.sampling import spread_runs, worst_run

E2M1_SIZES = (0, 0.5, 1, 1.5, 2, 3, 4, 6)
VALUES_OF_NIBBLES = {
    "int4": (*range(8), *range(-8, 0)),
    "e2m1": (*E2M1_SIZES, *(-size for size in E2M1_SIZES)),
}


def real_weights(weights: qk.Quantized, rows: slice) -> torch.Tensor:
    codes, (n, k) = weights.values[rows], weights.shape
    if weights.dtype in VALUES_OF_NIBBLES:
        table = codes.new_tensor(VALUES_OF_NIBBLES[weights.dtype], dtype=torch.float64)
        codes = table[torch.stack([codes & 15, codes >> 4], 2).flatten(1).int()]

    def per_element(per_block: torch.Tensor) -> torch.Tensor:
        return spread(spread(per_block.float(), n, 0)[rows], k, 1).double()

    values = codes.double()
    if weights.zero_points is not None:
        values -= per_element(weights.zero_points)
    values *= per_element(weights.scales)
    return values if weights.tensor_scale is None else values * weights.tensor_scale.double()


def measure_against(a: torch.Tensor | qk.Quantized, weights: qk.Quantized) -> Measure:
    """The worst row block's relative L2 error."""
    values, scales = (a.values, a.scales) if isinstance(a, qk.Quantized) else (a, None)
    runs = [rows for _, rows in spread_runs([0, len(values)])]
    lefts = [real(values, scales, rows) for rows in runs]
    left, n = torch.cat(lefts), weights.shape[0]
    steps = (slice(first, first + COLUMNS_PER_STEP) for first in range(0, n, COLUMNS_PER_STEP))
    exact = torch.cat([left @ real_weights(weights, step).T for step in steps], 1)
    parts = exact.split([len(each) for each in lefts])
    return worst_run((len(values), n), list(zip(runs, parts, strict=True)))
