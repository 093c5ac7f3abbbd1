"""What an operation's file declares: cases, and the libraries that compete in each."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import torch

from benchmarks import timing
from benchmarks.timing import Tensors

Function: TypeAlias = Callable[..., Tensors]
Measure: TypeAlias = Callable[[Tensors], float]

# What rounding the output to bf16 adds to an operation's error bound.
BF16_OUTPUT_BOUND = 3e-3


@dataclass(frozen=True)
class Contender:
    """One library's function from a case's inputs to its outputs."""

    library: str
    function: Function
    batches: int = field(default=timing.BATCHES, kw_only=True)

    def call(self, inputs: Tensors) -> Tensors:
        return self.function(*inputs)

    def time(self, input_sets: Sequence[Tensors]) -> tuple[float, Tensors]:
        """Seconds per call, and what a timed call wrote."""
        clock = timing.time_on_gpu if input_sets[0][0].is_cuda else timing.time_on_cpu
        return clock(self.call, input_sets, self.batches)


@dataclass(frozen=True)
class Case:
    """One problem. It is the column `shape` of the table `figure`, in the rows of `variant`."""

    figure: str
    variant: str
    shape: str
    inputs: Callable[[], Tensors]
    # From the inputs, makes the function that gives some outputs' error.
    reference: Callable[..., Measure]
    bound: float
    contenders: Sequence[Contender]
    # Operations or bytes per call, and their rate's unit. A case without work is not timed.
    work: float = 0
    unit: str = ""
    # The variant whose peers this one is compared with, when it has none of its own.
    versus: str = ""
    # If not, a finite error past the bound is noted, as a peer's is.
    promises_bound: bool = True


def normal(*shape: int, device: torch.device, seed: int = 0) -> torch.Tensor:
    generator = torch.Generator(device).manual_seed(seed)
    return torch.randn(shape, dtype=torch.bfloat16, device=device, generator=generator)
