"""Figures for peers that are slow to build, used where they are not installed."""

import csv
from functools import cache
from pathlib import Path

from benchmarks.model import Case

RECORDED_ON = "NVIDIA H100 80GB HBM3"


def read_rows(path: Path) -> list[dict[str, str]]:
    """Lines that start with # say how the figures were taken."""
    lines = path.read_text(encoding="utf-8").splitlines()
    return list(csv.DictReader(line for line in lines if not line.startswith("#")))


@cache
def _rows() -> dict[tuple[str, ...], dict[str, str]]:
    rows = read_rows(Path(__file__).with_suffix(".csv"))
    return {(row["figure"], row["variant"], row["shape"], row["library"]): row for row in rows}


def look_up(case: Case, library: str, device_name: str) -> float | None:
    """Microseconds for a timed case, or else the error; nothing on any other device."""
    row = _rows().get((case.figure, case.variant, case.shape, library))
    if row is None or device_name != RECORDED_ON:
        return None
    return float(row["microseconds" if case.work else "error"])
