"""torch.compile as a peer. Worker processes fill its cache before anything is timed."""

import multiprocessing
import os
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, as_completed
from contextlib import suppress
from functools import cache
from typing import Any

import torch

from benchmarks.libraries import COMPILED, EAGER, OURS
from benchmarks.model import Case, Contender, Function
from benchmarks.runner import is_installed
from benchmarks.selection import Selection
from benchmarks.timing import Tensors

# The launch shapes that workers pick on a crowded GPU must not reach the process that times.
OPTIONS: dict[str, Any] = {"autotune_local_cache": False}
GPU_BYTES_PER_WORKER = 5 * 2**30


def pytorch_peer(function: Function, device: torch.device) -> Contender:
    """PyTorch's best for a formula: compiled for each shape on a GPU, and eager on the CPU."""
    if device.type == "cpu":
        return Contender(EAGER, function)

    @cache
    def compiled() -> Function:
        torch.compiler.reset()  # Or the cases together would pass its limit on recompiling.
        return torch.compile(function, fullgraph=True, dynamic=False, options=OPTIONS)

    def call(*inputs: torch.Tensor) -> Tensors:
        return compiled()(*inputs)

    return Contender(COMPILED, call)


def compile_ahead(selection: Selection, show_progress: Callable[[int, int], None]) -> None:
    """Meanwhile this process makes the other peers' first calls, in which they compile too."""
    cases = [case for _, case in selection.cases()]
    indices = [i for i, case in enumerate(cases) if COMPILED in _libraries(case)]
    if len(indices) < 2:
        return
    # One compiler thread each; the workers are the parallelism.
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    room = torch.cuda.mem_get_info()[0] // GPU_BYTES_PER_WORKER
    workers = max(1, min(len(os.sched_getaffinity(0)) - 1, room - 1, len(indices) - 1))
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
        jobs = [pool.submit(_compile, selection, index) for index in indices[1:]]
        show_progress(0, len(jobs))
        for case in cases:
            _call_once(case, _libraries(case) - {OURS, COMPILED, EAGER})
        _compile(selection, indices[0])  # Also loads the compiler here.
        for done, _ in enumerate(as_completed(jobs), 1):
            show_progress(done, len(jobs))


def _libraries(case: Case) -> set[str]:
    return {c.library for c in case.contenders if is_installed(c.library)}


def _compile(selection: Selection, index: int) -> None:
    with torch.cuda.device(selection.device):
        _call_once(selection.cases()[index][1], {COMPILED})
        torch.cuda.empty_cache()


def _call_once(case: Case, libraries: set[str]) -> None:
    for contender in case.contenders:
        if contender.library in libraries:
            with suppress(Exception):  # The run meets it again, and records it.
                contender.call(case.inputs())
