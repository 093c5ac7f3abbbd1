"""A grid as a chart: bars for speed, and lines for error against length."""

from pathlib import Path

from matplotlib.figure import Figure

from benchmarks import libraries
from benchmarks.report.grid import ERROR_FLOOR, Grid, Series, three_digits, with_times_signs

COLOURS = {
    libraries.OURS: "#0b63ce",
    libraries.FLASH_ATTENTION_3: "#e69f00",
    libraries.CUDNN: "#5aa469",
    libraries.CUDNN_FP8: "#b5508c",
    libraries.CUBLAS: "#5aa469",
    libraries.CUBLASLT: "#5aa469",
    libraries.DEEPGEMM: "#e69f00",
    libraries.COMPILED: "#e69f00",
}
OTHER_COLOUR = "#909090"
MARKERS = (("o", "-"), ("s", "--"), ("^", ":"))


def draw(grid: Grid, path: Path) -> None:
    figure = speed_chart(grid) if grid.is_timed else error_chart(grid)
    figure.suptitle(_plain(f"{grid.title}, {grid.results[0].device}"), fontweight="bold")
    figure.savefig(path, dpi=110)


def speed_chart(grid: Grid) -> Figure:
    size = (4 + 1.6 * len(grid.shapes), 1.4 + 0.27 * len(grid.series))
    figure = Figure(figsize=size, layout="constrained")
    panels = figure.subplots(1, len(grid.shapes), sharey=True, squeeze=False)[0]
    variants = list(dict.fromkeys(series.variant for series in grid.series))
    places = [i + 0.5 * variants.index(series.variant) for i, series in enumerate(grid.series)]
    longest = max(map(grid.rate, grid.results)) or 1

    for panel, shape in zip(panels, grid.shapes, strict=True):
        for place, series in zip(places, grid.series, strict=True):
            if (result := grid.cells.get((series, shape))) is None:
                continue
            hatch = "////" if grid.is_recorded(series) else None
            rate = grid.rate(result)
            bar = panel.barh(place, rate, 0.9, color=_colour(series), hatch=hatch, edgecolor="w")
            text = three_digits(rate) if rate else str(result.status)
            panel.bar_label(bar, [text], padding=2, fontsize=8)
        panel.set_title(_plain(shape), fontsize=9)
        panel.set_xlim(0, 1.25 * longest)
        panel.set_xticks([])
        panel.tick_params(left=False)
        panel.spines[["top", "right", "bottom"]].set_visible(False)

    panels[0].set_yticks(places, [_name(grid, series) for series in grid.series], fontsize=9)
    panels[0].set_ylim(max(places, default=0) + 0.7, -0.7)
    figure.supxlabel(_plain(f"{grid.unit}; longer is faster"), fontsize=9)
    return figure


def error_chart(grid: Grid) -> Figure:
    figure = Figure(figsize=(11.5, 3.8), layout="constrained")
    panel = figure.subplots()
    variants = list(dict.fromkeys(series.variant for series in grid.series))
    for series in grid.series:
        shown = [result for result in grid.row(series) if result.error is not None]
        marker, line = MARKERS[variants.index(series.variant) % len(MARKERS)]
        ours = series.library == libraries.OURS
        panel.loglog(
            [int(result.shape) for result in shown],
            [max(result.error or 0, ERROR_FLOOR) for result in shown],
            marker=marker,
            linestyle=line,
            color=_colour(series),
            markerfacecolor=_colour(series) if ours else "none",
            markersize=5 if ours else 12 if grid.is_recorded(series) else 8,
            zorder=3 if ours else 2,
            label=_name(grid, series),
        )
    panel.set_xticks([int(shape) for shape in grid.shapes], [f"{int(s):,}" for s in grid.shapes])
    panel.set_yticks([ERROR_FLOOR, 1e-4, 1e-3, 1e-2, 0.1, 1])
    panel.set_yticklabels(["0.001% or less", "0.01%", "0.1%", "1%", "10%", "100%"])
    panel.set(xlabel="Keys", ylabel="Relative error", ylim=(ERROR_FLOOR / 2, 2))
    panel.minorticks_off()
    panel.grid(color="#e4e4e4")
    panel.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right center", frameon=False, fontsize=9)
    return figure


def _colour(series: Series) -> str:
    return COLOURS.get(series.library, OTHER_COLOUR)


def _name(grid: Grid, series: Series) -> str:
    return _plain(f"{series.variant}: {grid.library_label(series)}")


def _plain(text: str) -> str:
    return with_times_signs(text).replace("$", r"\$")
