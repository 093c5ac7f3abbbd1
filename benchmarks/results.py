"""A run's results, and the CSV file that holds all that tables and charts need."""

import csv
import math
from collections.abc import Iterable
from dataclasses import asdict, dataclass, fields
from enum import StrEnum
from pathlib import Path
from typing import Any, TypedDict


class UsageError(Exception):
    """A fault in the command or in a file that it names."""


class Status(StrEnum):
    PASSED = "passed"
    FAILED = "failed"  # quantkernels gave a wrong answer or an unexpected error.
    INEXACT = "inexact"  # Past a bound that the library does not promise, as a peer may be.
    REFUSED = "refused"
    MISSING = "missing"
    RECORDED = "recorded"  # Not measured in this run.


class Machine(TypedDict):
    """The columns that all of a run's results share."""

    device_kind: str
    device: str
    software: str
    date: str


@dataclass(frozen=True, kw_only=True)
class Result:
    operation: str
    figure: str
    variant: str
    shape: str
    library: str
    status: Status
    microseconds: float | None = None
    rate: float | None = None
    unit: str = ""
    error: float | None = None
    bound: float | None = None
    versus: str = ""
    note: str = ""
    device_kind: str = ""
    device: str = ""
    software: str = ""
    date: str = ""


COLUMNS = [field.name for field in fields(Result)]
NUMBERS = ("microseconds", "rate", "error", "bound")
DEVICE_KINDS = ("gpu", "cpu")


def save(results: Iterable[Result], path: Path) -> list[Result]:
    """Writes each result as it arrives, so that a run that is cut short keeps what it measured."""
    saved = []
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, COLUMNS, lineterminator="\n")
        writer.writeheader()
        for result in results:
            row = asdict(result)
            numbers = {name: f"{row[name]:.6g}" for name in NUMBERS if row[name] is not None}
            writer.writerow(row | numbers)
            file.flush()
            saved.append(result)
    return saved


def load(path: Path) -> list[Result]:
    try:
        with path.open(newline="", encoding="utf-8-sig") as file:
            reader = csv.DictReader(file)
            if absent := [name for name in COLUMNS if name not in (reader.fieldnames or ())]:
                raise UsageError(f"{path} is not a results.csv: it has no {absent[0]} column")
            results = [_parse(row, f"{path}, line {reader.line_num}") for row in reader]
    except (UnicodeDecodeError, csv.Error) as error:
        raise UsageError(f"{path} is not a results.csv: {error}") from error
    if not results:
        raise UsageError(f"{path} holds no results")
    if len(devices := sorted({result.device for result in results})) > 1:
        raise UsageError(f"{path} mixes {' with '.join(devices)}; give each device its own file")
    return results


def _parse(row: dict[str, Any], where: str) -> Result:
    if None in row or None in row.values():
        raise UsageError(f"{where}: the number of fields differs from the header's")
    if row["device_kind"] not in DEVICE_KINDS:
        raise UsageError(f'{where}: device_kind is "{row["device_kind"]}", not gpu or cpu')
    values = {name: row[name] for name in COLUMNS}
    try:
        values |= {name: float(row[name]) if row[name] else None for name in NUMBERS}
        values["status"] = Status(row["status"])
    except ValueError as error:
        raise UsageError(f"{where}: {error}") from error
    speed = values["microseconds"], values["rate"]
    if speed != (None, None) and not all(x is not None and 0 < x < math.inf for x in speed):
        raise UsageError(f"{where}: microseconds and rate must both be positive, or both empty")
    return Result(**values)
