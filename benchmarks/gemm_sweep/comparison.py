"""Times one shape in each type and scale mode, and compares the times over many shapes."""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TypeAlias

import torch

from benchmarks import machine, runner, timing
from benchmarks.libraries import CUBLAS, CUBLASLT, OURS
from benchmarks.operations import gemm
from benchmarks.results import Result, Status

# Microseconds, by the name of our variant or of the peer.
Times: TypeAlias = dict[str, float]

INT8_ROW = gemm.Variant("int8 per row", torch.int8, torch.bfloat16, blocks=((1, 0), (1, 0)))
# Each variant's speed is given over that of a peer, or of another variant.
BASELINES = (
    (gemm.FP8_TENSOR, CUBLASLT),
    (gemm.FP8_ROW, gemm.FP8_TENSOR.name),
    (gemm.FP8_BLOCK, gemm.FP8_TENSOR.name),
    (INT8_ROW, gemm.FP8_TENSOR.name),
    (gemm.BF16, CUBLAS),
)
NEAR_ENOUGH = 1.05


class WrongResultError(Exception):
    """A contender gave no result that may be timed."""


def measure(shape: gemm.Shape, device: torch.device, batches: int = timing.BATCHES) -> Times:
    """What the timed calls wrote is verified."""
    description = machine.describe(device)
    times = {}
    for variant, baseline in BASELINES:
        case = gemm.case_of(variant, shape, device)
        peers = [peer for peer in variant.gpu_peers if peer.library == baseline]
        contenders = [replace(each, batches=batches) for each in (case.contenders[0], *peers)]
        for result in runner.run_case("gemm", replace(case, contenders=contenders), description):
            times[variant.name if result.library == OURS else baseline] = microseconds(result)
    return times


def summary(shapes: Sequence[gemm.Shape], times: Sequence[Times]) -> Iterator[str]:
    for variant, baseline in BASELINES:
        speeds = [each[baseline] / each[variant.name] for each in times]
        worst, (m, n, k, _) = min(zip(speeds, shapes, strict=True))
        near = sum(speed * NEAR_ENOUGH >= 1 for speed in speeds)
        yield (
            f"Speed of {variant.name} over {baseline}: {statistics.geometric_mean(speeds):.2f}, "
            f"{worst:.2f} at {m}x{n}x{k}; "
            f"{near} of {len(speeds)} at most {NEAR_ENOUGH - 1:.0%} slower"
        )


def microseconds(result: Result) -> float:
    """A peer does not promise our bound: cuBLAS may add split-K's partial sums in bf16."""
    is_close = result.status == Status.INEXACT and (result.error or 0) <= 4 * (result.bound or 0)
    if result.microseconds is None or not (result.status == Status.PASSED or is_close):
        cause = result.note if result.error is None else f"an error of {result.error:.2g}"
        raise WrongResultError(f"{result.library}, {result.variant}, {result.shape}: {cause}")
    return result.microseconds
