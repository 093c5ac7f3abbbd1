"""Tables, charts and the documentation's page, from saved results."""

from dataclasses import replace

import pytest

from benchmarks import results
from benchmarks.__main__ import ROOT, main
from benchmarks.report import charts, pages, tables
from benchmarks.report.grid import Grid, grids
from benchmarks.results import Result, Status, UsageError

PAGE = "Above\n<!-- gpu: written by --publish -->\nstale\n<!-- gpu: end -->\nBelow\n"


def timed(variant, library, rate, **others):
    fields = {"operation": "attention", "figure": "Speed", "shape": "1x2", "unit": "TFLOP/s"}
    fields |= {"status": Status.PASSED, "device_kind": "gpu", "device": "A GPU"} | others
    return Result(variant=variant, library=library, rate=rate, microseconds=1e3 / rate, **fields)


RUN = [
    timed("tensor", "quantkernels", 1100),
    timed("tensor", "cuDNN", 500),
    timed("tensor", "FlashAttention-3", 1000, status=Status.RECORDED),
    timed("block", "quantkernels", 900, versus="tensor"),
]


@pytest.fixture
def page(tmp_path):
    (tmp_path / "performance.md").write_text(PAGE)
    return tmp_path / "performance.md"


def test_a_table_compares_with_the_fastest_peer_and_marks_losses():
    assert tables.table(Grid(RUN)).replace(tables.TIMES, "x").splitlines()[2:] == [
        "| tensor | quantkernels | 1100 (1.10x) |",
        "|  | cuDNN | 500 |",
        "|  | FlashAttention-3 (recorded separately) | 1000 |",
        "| block | quantkernels | 900 (**0.90x**) |",
    ]
    assert tables.notes(Grid(RUN)) == ["quantkernels is behind the fastest peer in 1 of 2 cases."]


def test_bars_have_their_rows_lengths_and_names():
    (panel,) = charts.speed_chart(Grid(RUN)).axes
    assert [bar.get_width() for bar in panel.patches] == [1100, 500, 1000, 900]
    assert [bool(bar.get_hatch()) for bar in panel.patches] == [False, False, True, False]
    assert panel.get_yticklabels()[2].get_text() == "tensor: FlashAttention-3 (recorded separately)"


def test_an_error_of_zero_is_drawn_on_the_floor():
    untimed = replace(RUN[0], unit="", rate=None, microseconds=None)
    run = [replace(untimed, shape="1024", error=0), replace(untimed, shape="4096", error=0.5)]
    (line,) = charts.error_chart(Grid(run)).axes[0].lines
    assert line.get_xydata().tolist() == [[1024, charts.ERROR_FLOOR], [4096, 0.5]]


def test_a_saved_run_is_redrawn_after_a_spreadsheet_saved_it(tmp_path):
    saved = tmp_path / "saved.csv"
    results.save(RUN, saved)
    saved.write_bytes(b"\xef\xbb\xbf" + saved.read_bytes().replace(b"\n", b"\r\n") + b"\r\n")
    assert main(["--redraw", str(saved), "--out", str(tmp_path / "out")]) == 0
    assert tables.table(Grid(RUN)) in (tmp_path / "out/report.md").read_text()
    assert (tmp_path / "out/gpu-speed.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    "old,new,cause",
    [
        ("microseconds", "time", "no microseconds column"),
        (",500,", ",fast,", "line 3: could not convert"),
        (",500,", ",nan,", "line 3: microseconds and rate"),
        (",500,", ",", "line 3: the number of fields"),
        ("recorded", "guessed", "line 4: 'guessed'"),
        (",gpu,", ",../gpu,", "line 2: device_kind"),
        ("A GPU", "Another", "mixes A GPU with Another"),
    ],
)
def test_a_damaged_file_is_refused_with_nothing_written(tmp_path, capsys, old, new, cause):
    saved = tmp_path / "saved.csv"
    results.save(RUN, saved)
    saved.write_text(saved.read_text().replace(old, new, 1))
    assert main(["--redraw", str(saved), "--out", str(tmp_path / "out")]) == 2
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_publishing_replaces_whole_cases_and_keeps_the_rest(page):
    pages.publish(RUN, page)
    pages.publish([timed("tensor", "quantkernels", 1200)], page)
    saved = results.load(page.with_suffix("") / "gpu.csv")
    assert [(result.variant, result.rate) for result in saved] == [("tensor", 1200), ("block", 900)]
    text = page.read_text()
    assert text.startswith("Above\n") and text.endswith("<!-- gpu: end -->\nBelow\n")
    assert "1200" in text and "1100" not in text and "stale" not in text


@pytest.mark.parametrize(
    "change,cause",
    [
        ({"device": "Another"}, "this run is from Another"),
        ({"status": Status.FAILED}, "1 failed checks"),
        ({"device_kind": "cpu"}, "needs the lines"),
    ],
)
def test_a_run_that_does_not_belong_on_the_page_leaves_it_alone(page, change, cause):
    before = pages.publish(RUN, page).read_text()
    with pytest.raises(UsageError, match=cause):
        pages.publish([replace(RUN[0], **change)], page)
    assert page.read_text() == before


@pytest.mark.parametrize("kind", results.DEVICE_KINDS)
def test_the_documentation_shows_its_saved_results(kind):
    folder = ROOT / "docs/performance"
    saved = results.load(folder / f"{kind}.csv")
    assert pages.markdown(saved, folder.name) in folder.with_suffix(".md").read_text()
    drawn = {chart.name for chart in folder.glob(f"{kind}-*.png")}
    assert drawn == {pages.chart_name(grid) for grid in grids(saved)}


def test_the_cause_of_a_failure_stays_text():
    failed = replace(RUN[0], status=Status.FAILED, note="64 | is *wrong*")
    assert tables.notes(Grid([failed])) == [r"quantkernels failed: 64 \| is \*wrong\*"]
