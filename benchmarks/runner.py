"""Verifies, then times, each contender of each case."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from importlib.util import find_spec
from textwrap import shorten

from benchmarks import recorded, timing
from benchmarks.libraries import OURS, PEERS
from benchmarks.model import Case, Contender, Measure
from benchmarks.results import Machine, Result, Status
from benchmarks.timing import Tensors

LONGEST_NOTE = 200


def is_installed(library: str) -> bool:
    return library == OURS or find_spec(PEERS[library]) is not None


def run_case(operation: str, case: Case, machine: Machine) -> Iterator[Result]:
    inputs = case.inputs()
    measure = case.reference(*inputs)
    input_sets = timing.copies_past_cache(inputs) if case.work else [inputs]
    for contender in case.contenders:
        blank = Result(
            operation=operation,
            figure=case.figure,
            variant=case.variant,
            shape=case.shape,
            library=contender.library,
            status=Status.MISSING,
            unit=case.unit,
            bound=case.bound,
            versus=case.versus,
            **machine,
        )
        if not is_installed(contender.library):
            yield _without_the_peer(case, blank)
            continue
        try:
            result = _verify_and_time(case, contender, input_sets, measure, blank)
        except Exception as error:
            expected = contender.library != OURS or isinstance(error, NotImplementedError)
            reason = shorten(f"{type(error).__name__}: {error}", LONGEST_NOTE)
            result = replace(
                blank, status=Status.REFUSED if expected else Status.FAILED, note=reason
            )
        yield result


def _verify_and_time(
    case: Case, contender: Contender, input_sets: Sequence[Tensors], measure: Measure, blank: Result
) -> Result:
    def error_of(outputs: Tensors) -> float:
        error = measure(outputs)
        return math.inf if math.isnan(error) else error

    ours = contender.library == OURS
    error = error_of(contender.call(input_sets[0]))
    if case.work and (error <= case.bound or not ours):
        seconds, outputs = contender.time(input_sets)
        error = max(error, error_of(outputs))
        timed = _with_time(case, blank, seconds * 1e6)
    else:
        timed = blank
    if error <= case.bound:
        return replace(timed, status=Status.PASSED, error=error)
    if ours and (case.promises_bound or math.isinf(error)):
        return replace(blank, status=Status.FAILED, error=error, note="past the error bound")
    return replace(timed, status=Status.INEXACT, error=error)


def _without_the_peer(case: Case, blank: Result) -> Result:
    figure = recorded.look_up(case, blank.library, blank.device)
    if figure is None:
        return replace(blank, note=f"{PEERS[blank.library]} is not installed")
    result = replace(blank, status=Status.RECORDED, note="recorded separately")
    return _with_time(case, result, figure) if case.work else replace(result, error=figure)


def _with_time(case: Case, result: Result, microseconds: float) -> Result:
    return replace(result, microseconds=microseconds, rate=case.work / microseconds / 1e6)
