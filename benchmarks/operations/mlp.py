"""A gated MLP in FP8: two GEMMs, beside two GEMMs with `quantize` between them."""

from collections.abc import Iterator
from functools import partial

import quantkernels as qk
import torch

from benchmarks.libraries import OURS
from benchmarks.model import Case, Contender, Measure, normal
from benchmarks.reference.gemm import real
from benchmarks.reference.sampling import spread_runs, worst_run
from benchmarks.timing import Tensors

# Tokens, the model's width and the MLP's. The GPU's are Llama 3 8B's.
GPU_SHAPES = [(4096, 4096, 14336), (16, 4096, 14336)]
CPU_SHAPES = [(64, 1024, 3584)]
ACTIVATIONS, WEIGHTS = (1, 128), (128, 128)
# The blocks of x and of the first weight
RECIPES = {"per row": ((1, 0), (1, 0)), "block scale": (ACTIVATIONS, WEIGHTS)}
# Rounding the hidden values to e4m3 leaves about 2.6%.
BOUND = 0.035


def inputs(recipe: str, tokens: int, width: int, hidden: int, device: torch.device) -> Tensors:
    """The values and the scales of x, of the gate and up rows, and of the down weight."""
    x_block, weight_block = RECIPES[recipe]
    gate_up = normal(2 * hidden, width, device=device, seed=1) / width**0.5
    operands = (
        qk.quantize(normal(tokens, width, device=device), "e4m3", block=x_block),
        qk.quantize(gate_up, "e4m3", block=weight_block),
        qk.quantize(normal(width, hidden, device=device, seed=2), "e4m3", block=WEIGHTS),
    )
    x, *weights = ((each.values, each.scales) for each in operands)
    return x[0], x[1].T.contiguous().T, *weights[0], *weights[1]


def mlp(recipe: str, is_fused: bool, *tensors: torch.Tensor) -> Tensors:
    blocks = (*RECIPES[recipe], WEIGHTS)
    x, gate_up, down = map(qk.Quantized, tensors[::2], tensors[1::2], blocks)
    if is_fused:
        hidden = qk.gemm(
            x, gate_up, activation="silu", gate="first", out_dtype="e4m3", out_block=ACTIVATIONS
        )
    else:
        gate, up = qk.gemm(x, gate_up).chunk(2, dim=1)
        hidden = qk.quantize(
            gate, "e4m3", block=ACTIVATIONS, scale_strides=(1, len(gate)), activation="silu", up=up
        )
    return (qk.gemm(hidden, down),)


def measure_against(*tensors: torch.Tensor) -> Measure:
    x, x_scales = tensors[:2]
    gate_up, down = (real(tensors[i], tensors[i + 1], slice(None)) for i in (2, 4))

    def exact(rows: slice) -> torch.Tensor:
        gate, up = (real(x, x_scales, rows) @ gate_up.T).chunk(2, dim=1)
        return (torch.nn.functional.silu(gate) * up) @ down.T

    runs = spread_runs([0, len(x)])
    return worst_run((len(x), len(down)), [(rows, exact(rows)) for _, rows in runs])


def cases(device: torch.device) -> Iterator[Case]:
    for tokens, width, hidden in CPU_SHAPES if device.type == "cpu" else GPU_SHAPES:
        for recipe in RECIPES:
            for calls in ("two calls", "three calls"):
                yield Case(
                    figure="Gated MLP",
                    variant=f"FP8 {recipe}, {calls}",
                    shape=f"{tokens}x{width}x{hidden}",
                    inputs=partial(inputs, recipe, tokens, width, hidden, device),
                    reference=measure_against,
                    bound=BOUND,
                    contenders=[Contender(OURS, partial(mlp, recipe, calls == "two calls"))],
                    work=6 * tokens * width * hidden,
                    unit="TFLOP/s",
                )
