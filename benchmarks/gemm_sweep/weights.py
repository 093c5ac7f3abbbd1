"""The sweep for quantised weights: each format's speed over cuBLAS's bf16, by the size of M."""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch

from benchmarks import machine, runner, timing
from benchmarks.default_choice import Draw
from benchmarks.gemm_sweep.comparison import Times, microseconds
from benchmarks.gemm_sweep.shapes import MODELS
from benchmarks.libraries import CUBLAS
from benchmarks.operations import gemm, weight_only

MOST_ROWS = 4096
BANDS = ((1, 16), (17, 128), (129, 1023), (1024, MOST_ROWS))


def sweep(count: int, seed: int) -> Iterator[gemm.Shape]:
    """M is log-uniform, and the layers are the whole ones of Llama 3 8B and 70B."""
    models = MODELS["Llama 3 8B"], MODELS["Llama 3 70B"]
    layers = [layer for model in models for layer in (*model.by_n, *model.by_k)]
    draw = Draw(seed)
    for _ in range(count):
        yield gemm.Shape(draw.size(1, MOST_ROWS), *draw.choice(layers))


def measure(shape: gemm.Shape, device: torch.device, batches: int = timing.BATCHES) -> Times:
    cases = {each.name: weight_only.case_of(each, shape, device) for each in weight_only.VARIANTS}
    cases[CUBLAS] = replace(gemm.case_of(gemm.BF16, shape, device), contenders=gemm.BF16.gpu_peers)
    description, times = machine.describe(device), {}
    for name, case in cases.items():
        only = replace(case, contenders=[replace(case.contenders[0], batches=batches)])
        (result,) = runner.run_case("weight_only", only, description)
        times[name] = microseconds(result)
    return times


def summary(shapes: Sequence[gemm.Shape], times: Sequence[Times]) -> Iterator[str]:
    for variant in weight_only.VARIANTS:
        parts = []
        for least, most in BANDS:
            speeds = [
                each[CUBLAS] / each[variant.name]
                for shape, each in zip(shapes, times, strict=True)
                if least <= shape.m <= most
            ]
            if speeds:
                mean = statistics.geometric_mean(speeds)
                parts.append(f"{mean:.2f}, {min(speeds):.2f} for M {least} to {most}")
        yield f"Speed of {variant.name} over {CUBLAS}: {'; '.join(parts)}"
