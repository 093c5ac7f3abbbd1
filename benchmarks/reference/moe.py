"""An MoE layer with SwiGLU in float64, on sampled blocks of tokens."""

from typing import TypeAlias

import quantkernels as qk
import torch
from torch import Tensor

from benchmarks.model import Measure
from benchmarks.reference.sampling import spread_runs, worst_run
from benchmarks.reference.weights import real_weights

Operand: TypeAlias = Tensor | qk.Quantized
# x, gate_up, down, expert_ids and expert_weights
Operands: TypeAlias = tuple[Operand, Operand, Operand, Tensor, Tensor]


def real_matrix(stack: Operand, expert: int) -> Tensor:
    if isinstance(stack, Tensor):
        return stack[expert].double()
    one = qk.Quantized(stack.values[expert], stack.scales[expert], stack.block[1:], stack.dtype)
    return real_weights(one, slice(None))


def measure_against(
    x: Operand, gate_up: Operand, down: Operand, ids: Tensor, weights: Tensor
) -> Measure:
    runs = [rows for _, rows in spread_runs([0, len(ids)])]
    real_x = x.double() if isinstance(x, Tensor) else real_weights(x, slice(None))
    is_sampled = torch.zeros_like(ids, dtype=torch.bool)
    for rows in runs:
        is_sampled[rows] = True

    exact = torch.zeros_like(real_x)
    for expert in ids[is_sampled].unique().tolist():
        tokens, places = (is_sampled & (ids == expert)).nonzero(as_tuple=True)
        gate, up = (real_x[tokens] @ real_matrix(gate_up, expert).T).chunk(2, 1)
        results = (torch.nn.functional.silu(gate) * up) @ real_matrix(down, expert).T
        exact.index_add_(0, tokens, weights[tokens, places, None] * results)
    return worst_run(tuple(exact.shape), [(rows, exact[rows]) for rows in runs])
