"""Verifies and times GEMM on a seeded sweep of models' layers, beside cuBLASLt and cuBLAS."""

import argparse
import gc
import sys
from collections.abc import Sequence

import torch

from benchmarks import timing
from benchmarks.gemm_sweep import comparison, weights
from benchmarks.gemm_sweep.shapes import sweep


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.gemm_sweep", description=__doc__)
    parser.add_argument("--count", type=int, default=100, help="of the sweep's problems")
    parser.add_argument("--seed", type=int, default=0, help="take a new one after fitting to it")
    parser.add_argument(
        "--batches", type=int, default=timing.FEWEST_BATCHES, help="a time is the median of these"
    )
    parser.add_argument(
        "--weight-only", action="store_true", help="time 4-bit and 8-bit weights on Llama's layers"
    )
    parser.add_argument(
        "--list", action="store_true", help="print the shapes for fitting, and stop"
    )
    options = parser.parse_args(arguments)
    if min(options.count, options.batches) < 1:
        parser.error("--count and --batches must be at least 1")
    draw, measure, summary = sweep, comparison.measure, comparison.summary
    if options.weight_only:
        draw, measure, summary = weights.sweep, weights.measure, weights.summary
    shapes, times = list(draw(options.count, options.seed)), []
    if options.list:
        print(*(f"{shape.m} {shape.n} {shape.k} 1" for shape in shapes), sep="\n")
        return
    if not torch.cuda.is_available():
        parser.error("the sweep needs a GPU, and PyTorch finds none")

    gc.freeze()  # Each capture of a graph may run a full collection.
    for shape in shapes:
        try:
            times.append(measure(shape, torch.device("cuda"), options.batches))
        except comparison.WrongResultError as error:
            sys.exit(f"FAILED: {error}")
        row = ", ".join(f"{name} {time:.1f}" for name, time in times[-1].items())
        print(f"{shape.m}x{shape.n}x{shape.k}, in us: {row}", flush=True)

    print(f"\n{torch.cuda.get_device_name()}: geometric mean, and worst")
    print(*summary(shapes, times), sep="\n")


if __name__ == "__main__":
    main()
