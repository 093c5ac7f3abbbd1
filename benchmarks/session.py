"""One run, with its progress on standard error."""

import sys
import time
from collections.abc import Iterator

from benchmarks import machine, runner
from benchmarks.peers import compiled
from benchmarks.results import Result
from benchmarks.selection import Selection


def run(selection: Selection) -> Iterator[Result]:
    started = time.monotonic()

    def show(done: int, total: int, text: str) -> None:
        seconds = time.monotonic() - started
        print(f"[{done:3}/{total} {seconds:4.0f} s] {text}", file=sys.stderr, flush=True)

    description = machine.describe(selection.device)
    print(f"{description['device']}; {description['software']}", file=sys.stderr, flush=True)
    compiled.compile_ahead(selection, lambda done, total: show(done, total, "compiling peers"))
    cases = selection.cases()
    total = sum(len(case.contenders) for _, case in cases)
    results = (r for name, case in cases for r in runner.run_case(name, case, description))
    for done, result in enumerate(results, 1):
        show(done, total, _summary(result))
        yield result


def _summary(result: Result) -> str:
    parts = [str(result.status)]
    if result.microseconds is not None:
        parts.append(f"{result.microseconds:.1f} us, {result.rate:.4g} {result.unit}")
    if result.error is not None:
        parts.append(f"error {result.error:.2g}")
    if result.note:
        parts.append(result.note)
    title = f"{result.figure}, {result.variant}, {result.shape}, {result.library}"
    return f"{title}: {', '.join(parts)}"
