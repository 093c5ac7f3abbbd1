"""A run's own report, and the part of the documentation that is made from a saved run."""

from collections.abc import Sequence
from pathlib import Path

from benchmarks import results
from benchmarks.report import charts, tables
from benchmarks.report.grid import Grid, grids
from benchmarks.results import Result, Status, UsageError


def chart_name(grid: Grid) -> str:
    return f"{grid.results[0].device_kind}-{grid.slug}.png"


def _period(days: set[str]) -> str:
    return f"on {min(days)}" if len(days) == 1 else f"from {min(days)} to {max(days)}"


def markdown(measured: Sequence[Result], chart_folder: str) -> str:
    dates: dict[str, set[str]] = {}
    for result in measured:
        dates.setdefault(result.software, set()).add(result.date)
    runs = [f"{software}, {_period(days)}" for software, days in dates.items()]
    blocks = [tables.escape(f"{measured[0].device}. Measured with {'; and '.join(runs)}.")]
    for grid in grids(measured):
        title = tables.escape(grid.title)
        blocks += [f"### {title}", f"![{title}]({chart_folder}/{chart_name(grid)})"]
        blocks += [tables.table(grid), "\n".join(f"- {note}" for note in tables.notes(grid))]
    return "\n\n".join(filter(None, blocks)) + "\n"


def draw_charts(measured: Sequence[Result], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for grid in grids(measured):
        charts.draw(grid, folder / chart_name(grid))


def write_report(measured: Sequence[Result], folder: Path) -> Path:
    draw_charts(measured, folder)
    report = folder / "report.md"
    report.write_text("# Benchmarks\n\n" + markdown(measured, "."), encoding="utf-8")
    return report


def publish(measured: Sequence[Result], page: Path) -> Path:
    """Replaces the page's figures for one kind of device. Cases that were not run keep theirs."""
    if failed := [result for result in measured if result.status == Status.FAILED]:
        raise UsageError(f"this run has {len(failed)} failed checks; publish one that has none")
    kind, folder = measured[0].device_kind, page.with_suffix("")
    begin, end = f"<!-- {kind}: written by --publish -->\n", f"<!-- {kind}: end -->\n"
    before, _, rest = page.read_text(encoding="utf-8").partition(begin)
    if end not in rest:
        raise UsageError(f"{page} needs the lines {begin.strip()} and {end.strip()}")

    saved = folder / f"{kind}.csv"
    merged = _merge(results.load(saved), measured, saved) if saved.exists() else measured
    folder.mkdir(exist_ok=True)
    results.save(merged, saved)
    merged = results.load(saved)  # With the file's rounding.
    draw_charts(merged, folder)
    text = markdown(merged, folder.name)
    page.write_text(f"{before}{begin}\n{text}\n{end}{rest.partition(end)[2]}", encoding="utf-8")
    return page


def _merge(old: Sequence[Result], new: Sequence[Result], saved: Path) -> list[Result]:
    """A case is replaced whole, so that it is only ever compared with peers of its own run."""
    if old[0].device != new[0].device:
        raise UsageError(
            f"{saved} is from {old[0].device}, but this run is from {new[0].device}; "
            "delete that file to change the device"
        )

    def by_case(run: Sequence[Result]) -> dict[tuple[str, ...], list[Result]]:
        cases: dict[tuple[str, ...], list[Result]] = {}
        for result in run:
            cases.setdefault((result.figure, result.variant, result.shape), []).append(result)
        return cases

    return [result for case in (by_case(old) | by_case(new)).values() for result in case]
