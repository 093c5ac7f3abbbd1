"""Verifies, then times, a Llama-3-8B-shaped decoder layer in FP8 and in bf16.

On a GPU, bf16 runs under torch.compile and both run in CUDA graphs. The speed-up is over the
fastest bf16 layer that passes verification.
"""

import argparse
import math
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch

from benchmarks import machine
from benchmarks.layer import bf16
from benchmarks.layer.fp8 import FP8Layer
from benchmarks.layer.problem import Problem, Sizes, Step, measure_against
from benchmarks.model import Contender, Measure
from benchmarks.peers.compiled import pytorch_peer
from benchmarks.results import UsageError

FP8 = "FP8, quantkernels"
# These are against the unquantised layer. Each rounding to e4m3 errs by 2.7%, and a dozen of them
# on the way to an output make about 10%.
FP8_BOUND, BF16_BOUND = 0.15, 0.02
FULL = Sizes(), (Step(1, 8192, is_prefill=True), Step(64, 4096, is_prefill=False))
SMALL = Sizes(256, 4, 2, 64, 384), (Step(2, 150, is_prefill=True), Step(5, 40, is_prefill=False))


@dataclass(frozen=True)
class Outcome:
    """It has no time if it was wrong or did not run."""

    layer: str
    error: float = math.inf
    seconds: float | None = None
    note: str = ""


def verify_and_time(
    name: str, contender: Contender, problem: Problem, measure: Measure, bound: float
) -> Outcome:
    error = measure(contender.call(problem.inputs))
    if error <= bound:
        # The weights alone are several times a GPU's cache, so one set of inputs will do.
        seconds, outputs = contender.time([problem.inputs])
        if (error := max(error, measure(outputs))) <= bound:
            return Outcome(name, error, seconds)
    return Outcome(name, error, note=f"past the error bound of {bound:.0%}")


def run(problem: Problem) -> Iterator[Outcome]:
    measure, device = measure_against(problem), problem.keys.device
    yield verify_and_time(FP8, Contender(FP8, FP8Layer(problem)), problem, measure, FP8_BOUND)
    for kernel, attend in bf16.attentions(device).items():
        peer = pytorch_peer(bf16.BF16Layer(problem, attend).__call__, device)
        name = f"bf16, {peer.library}, {kernel} attention"
        try:
            yield verify_and_time(name, peer, problem, measure, BF16_BOUND)
        except RuntimeError as error:  # A kernel that does not take this shape or this GPU.
            yield Outcome(name, note=str(error).strip().partition("\n")[0])


def report(step: Step, outcomes: Sequence[Outcome]) -> bool:
    """Prints the table, and says whether there is a comparison to make."""
    ours = outcomes[0].seconds
    print(f"\n| {step} | Time | Error | FP8's speed-up |\n|---|--:|--:|--:|")
    fastest = min((peer.seconds for peer in outcomes[1:] if peer.seconds), default=None)
    for outcome in outcomes:
        time = f"{outcome.seconds * 1e6:.1f} us" if outcome.seconds else outcome.note
        ratio = ""
        if ours and outcome.seconds and outcome.layer != FP8:
            ratio = f"{outcome.seconds / ours:.2f}x"
            ratio = f"**{ratio}**" if outcome.seconds == fastest else ratio
        print(f"| {outcome.layer} | {time} | {outcome.error:.1%} | {ratio} |", flush=True)
    return ours is not None and fastest is not None


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.layer", description=__doc__)
    parser.add_argument("--device", help="cpu, gpu or gpu:N (default: the first GPU, or the CPU)")
    parser.add_argument("--small", action="store_true", help="a toy layer, as a check")
    options = parser.parse_args(arguments)
    try:
        device = machine.choose_device(options.device)
    except UsageError as error:
        parser.error(str(error))
    if device.type == "cpu" and not options.small:
        parser.error("the full layer is for a GPU; on the CPU, pass --small")

    description = machine.describe(device)
    print(f"{description['device']}; {description['software']}")
    sizes, steps = SMALL if options.small else FULL
    with torch.no_grad():
        compared = [report(step, list(run(Problem(sizes, step, device)))) for step in steps]
    return 0 if all(compared) else 1


if __name__ == "__main__":
    sys.exit(main())
