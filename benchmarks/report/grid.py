"""Results arranged for one table and its chart."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from benchmarks.libraries import OURS
from benchmarks.results import Result, Status

# Smaller errors are shown as this one, since a logarithmic axis has no zero.
ERROR_FLOOR = 1e-5


class Series(NamedTuple):
    variant: str
    library: str


class Grid:
    """A row for each series with a figure to show, and a column for each shape."""

    def __init__(self, results: Sequence[Result]) -> None:
        self.results = results
        self.title = results[0].figure
        self.slug = "-".join(re.findall(r"[a-z0-9]+", self.title.lower()))
        self.is_timed = bool(results[0].unit)
        self.shapes = list(dict.fromkeys(result.shape for result in results))
        self.cells = {(Series(r.variant, r.library), r.shape): r for r in results}
        self.series = [
            series
            for series in dict.fromkeys(series for series, _ in self.cells)
            if series.library == OURS or any(self.value(r) is not None for r in self.row(series))
        ]
        # A CPU's rates read better in giga than in tera.
        in_giga = results[0].device_kind == "cpu"
        self.unit = re.sub("^T", "G", results[0].unit) if in_giga else results[0].unit
        self._factor = 1e3 if in_giga else 1

    def row(self, series: Series) -> list[Result]:
        return [self.cells[series, shape] for shape in self.shapes if (series, shape) in self.cells]

    def value(self, result: Result) -> float | None:
        return result.rate if self.is_timed else result.error

    def rate(self, result: Result) -> float:
        return (result.rate or 0) * self._factor

    def is_recorded(self, series: Series) -> bool:
        return any(result.status == Status.RECORDED for result in self.row(series))

    def library_label(self, series: Series) -> str:
        return series.library + (" (recorded separately)" if self.is_recorded(series) else "")

    def speed_up(self, ours: Result) -> float | None:
        """Over the fastest peer that takes the same inputs."""
        rates = [
            peer.rate
            for peer in self.results
            if peer.rate
            and peer.library != OURS
            and (peer.variant, peer.shape) == (ours.versus or ours.variant, ours.shape)
        ]
        return ours.rate / max(rates) if ours.library == OURS and ours.rate and rates else None


def grids(results: Sequence[Result]) -> list[Grid]:
    figures = dict.fromkeys(result.figure for result in results)
    return [Grid([result for result in results if result.figure == name]) for name in figures]


def three_digits(number: float) -> str:
    return f"{number:.0f}" if number >= 99.95 else f"{number:#.3g}"


def with_times_signs(text: str) -> str:
    return re.sub(r"(?<=[\d ])x(?=[\d ])", "\N{MULTIPLICATION SIGN}", text)
