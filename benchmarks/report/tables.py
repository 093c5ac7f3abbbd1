"""A grid as a Markdown table, with notes on losses and on what could not be measured."""

import re

from benchmarks.libraries import OURS
from benchmarks.report.grid import ERROR_FLOOR, Grid, three_digits, with_times_signs
from benchmarks.results import Result, Status

TIMES = "\N{MULTIPLICATION SIGN}"


def escape(text: str) -> str:
    return re.sub(r"[\\`*|<\[\]]", r"\\\g<0>", " ".join(text.split()))


def label(text: str) -> str:
    return escape(with_times_signs(text))


def table(grid: Grid) -> str:
    corner = grid.unit if grid.is_timed else "Relative error, by keys"
    rows = [
        [label(corner), "Library", *map(label, grid.shapes)],
        ["---", "---", *["--:"] * len(grid.shapes)],
    ]
    previous = None
    for series in grid.series:
        variant = label(series.variant) if series.variant != previous else ""
        cells = [_cell(grid, grid.cells.get((series, shape))) for shape in grid.shapes]
        rows.append([variant, escape(grid.library_label(series)), *cells])
        previous = series.variant
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _cell(grid: Grid, result: Result | None) -> str:
    if result is None or result.status == Status.MISSING:
        return ""
    if result.status == Status.FAILED:
        return "**FAILED**"
    if (value := grid.value(result)) is None:
        return str(result.status)
    if not grid.is_timed:
        return _percent(value) if value > ERROR_FLOOR else f"≤ {ERROR_FLOOR:.3%}"
    text = three_digits(grid.rate(result))
    if grid.unit.endswith("B/s"):
        text += f", {three_digits(result.microseconds or 0)} µs"
    if (speed_up := grid.speed_up(result)) is None:
        return text
    return (
        f"{text} (**{speed_up:.2f}{TIMES}**)"
        if _loses(speed_up)
        else f"{text} ({speed_up:.2f}{TIMES})"
    )


def _percent(error: float) -> str:
    return f"{error:.0%}" if error >= 0.1 else f"{100 * error:.2g}%"


def _loses(speed_up: float) -> bool:
    return round(speed_up, 2) < 1


def notes(grid: Grid) -> list[str]:
    lines = []
    if speed_ups := [s for result in grid.results if (s := grid.speed_up(result)) is not None]:
        losses = sum(map(_loses, speed_ups)) or "none"
        lines.append(f"{OURS} is behind the fastest peer in {losses} of {len(speed_ups)} cases.")

    for library in dict.fromkeys(result.library for result in grid.results):
        own = [result for result in grid.results if result.library == library]
        if grid.is_timed and (errors := [r.error or 0 for r in own if r.status == Status.INEXACT]):
            lines.append(
                f"{escape(library)} is past the error bound in {len(errors)} of {len(own)} cases; "
                f"its worst error is {_percent(max(errors))}."
            )
        if refused := [r for r in own if r.status == Status.REFUSED]:
            lines.append(f"{escape(library)} does not support {len(refused)} of {len(own)} cases.")
        if all(r.status == Status.MISSING for r in own):
            lines.append(f"{escape(library)} was not measured.")
        failures = dict.fromkeys(r.note for r in own if r.status == Status.FAILED)
        lines += [f"{escape(library)} failed: {escape(note)}" for note in failures]
    return lines
