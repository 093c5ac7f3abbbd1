"""The clocks. Each gives seconds per call, and the outputs of a call that it timed."""

import math
import statistics
import time
from collections.abc import Callable, Sequence
from typing import TypeAlias

import torch

Tensors: TypeAlias = tuple[torch.Tensor, ...]
Call: TypeAlias = Callable[[Tensors], Tensors]

BYTES_PAST_CACHE = 200e6
MOST_SETS = 24
BATCH_SECONDS = 2e-3
BATCHES = 9
FEWEST_BATCHES = 3
PAUSE_SECONDS = 30e-3
PATIENCE_SECONDS = 1.0


def copies_past_cache(inputs: Tensors) -> list[Tensors]:
    count = min(MOST_SETS, math.ceil(BYTES_PAST_CACHE / sum(x.nbytes for x in inputs)))
    return [inputs] + [tuple(x.clone() for x in inputs) for _ in range(count - 1)]


def calls_per_batch(seconds_per_call: float) -> int:
    return max(1, round(BATCH_SECONDS / seconds_per_call))


def median_batch(
    run_batch: Callable[[], float], pause: float = PAUSE_SECONDS, batches: int = BATCHES
) -> float:
    """Pauses keep a GPU under its power limit, so that order does not decide the winner."""
    samples: list[float] = []
    while len(samples) < (batches if sum(samples) < PATIENCE_SECONDS else FEWEST_BATCHES):
        time.sleep(pause)
        samples.append(run_batch())
    return statistics.median(samples)


class Cycle:
    """Calls on each input set in turn. Outputs are kept for a turn, so they leave the cache too."""

    def __init__(self, call: Call, input_sets: Sequence[Tensors]) -> None:
        self._call = call
        self._input_sets = input_sets
        self._outputs: list[Tensors] = [()] * len(input_sets)
        self._index = -1

    def run(self, calls: int) -> None:
        for _ in range(calls):
            self._index = (self._index + 1) % len(self._input_sets)
            self._outputs[self._index] = ()
            self._outputs[self._index] = self._call(self._input_sets[self._index])

    @property
    def last_outputs(self) -> Tensors:
        return self._outputs[self._index]


def time_on_cpu(
    call: Call, input_sets: Sequence[Tensors], batches: int = BATCHES
) -> tuple[float, Tensors]:
    cycle = Cycle(call, input_sets)

    def run_batch(calls: int) -> float:
        start = time.perf_counter()
        cycle.run(calls)
        return time.perf_counter() - start

    calls = calls_per_batch(run_batch(len(input_sets)) / len(input_sets))
    return median_batch(
        lambda: run_batch(calls), pause=0, batches=batches
    ) / calls, cycle.last_outputs


class Graph:
    """A number of calls, captured for replay."""

    def __init__(self, call: Call, input_sets: Sequence[Tensors], calls: int) -> None:
        self._graph = torch.cuda.CUDAGraph()
        cycle = Cycle(call, input_sets)
        with torch.cuda.graph(self._graph):
            cycle.run(calls)
        self.outputs = cycle.last_outputs
        # Poison exposes a call that ran outside the graph, which would seem to take no time.
        for output in self.outputs:
            output.new_empty(0, dtype=torch.uint8).set_(output.untyped_storage()).fill_(0xFF)

    def seconds(self) -> float:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        self._graph.replay()  # Hides the launch of the timed replay.
        start.record()
        self._graph.replay()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) / 1e3


def time_on_gpu(
    call: Call, input_sets: Sequence[Tensors], batches: int = BATCHES
) -> tuple[float, Tensors]:
    turn = len(input_sets)
    graph = Graph(call, input_sets, turn)
    calls = max(turn, calls_per_batch(graph.seconds() / turn))
    if calls > turn:
        graph = Graph(call, input_sets, calls)
    return median_batch(graph.seconds, batches=batches) / calls, graph.outputs
