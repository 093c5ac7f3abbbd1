"""Verifies and times paged attention: a seeded sweep against its floor, and recorded peers."""

import argparse
import statistics
import sys
from collections import defaultdict
from collections.abc import Sequence

import torch

from benchmarks import timing
from benchmarks.serving import shapes
from benchmarks.serving.problem import Problem

# Measured, in bytes per microsecond.
READ_RATES = {"H100": 3.17e6, "H200": 4.40e6}


def microseconds(problem: Problem) -> float:
    inputs = problem.inputs(torch.device("cuda"))
    seconds, outputs = timing.time_on_gpu(problem.attend, timing.copies_past_cache(inputs))
    if not (error := problem.reference(inputs)(outputs)) <= problem.types.bound:
        sys.exit(f"FAILED: {problem} has an error of {error:.2g}")
    return seconds * 1e6


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.serving", description=__doc__)
    parser.add_argument("--count", type=int, default=100, help="of the sweep's problems")
    parser.add_argument("--seed", type=int, default=0, help="take a new one after fitting to it")
    options = parser.parse_args(arguments)
    name = torch.cuda.get_device_name() if torch.cuda.is_available() else "no GPU"
    card = next((card for card in READ_RATES if card in name), None)
    if card is None:
        parser.error(f"the floor and the peers are an H100's or H200's, and this has {name}")

    slowdowns, speed_ups = defaultdict(list), defaultdict(list)
    for problem in shapes.sweep(options.count, options.seed):
        time, floor = microseconds(problem), problem.floor(READ_RATES[card])
        print(f"{problem}: {time:.1f} us, floor {floor:.1f}", flush=True)
        for group in ("all", problem.types.name):
            slowdowns[group].append(time / floor)
    for comparison, problem, peer in shapes.recorded(card):
        time = microseconds(problem)
        print(f"{problem}: {time:.1f} us, recorded peer {peer:.1f}", flush=True)
        speed_ups[comparison].append(peer / time)

    print(f"\n{name}: geometric mean, and worst")
    for group, ratios in slowdowns.items():
        mean = statistics.geometric_mean(ratios)
        print(f"Time over the floor, {group}: {mean:.2f}, {max(ratios):.2f}")
    for comparison, ratios in speed_ups.items():
        print(f"Speed of {comparison}: {statistics.geometric_mean(ratios):.2f}, {min(ratios):.2f}")


if __name__ == "__main__":
    main()
