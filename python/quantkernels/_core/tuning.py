"""Choosing instances by the times that `qk-profile tune` measured."""

import os
from dataclasses import dataclass

from quantkernels import _native


@dataclass(frozen=True)
class TuningEntry:
    """One entry of a tuning file. `why_skipped` is None when it is in use."""

    device: str
    problem: str
    instance: str
    why_skipped: str | None


def load_tuning(path: str | os.PathLike[str]) -> list[TuningEntry]:
    """Gives each problem that the file lists the file's instance, and returns its entries.

    This replaces any earlier file, `QK_TUNING_FILE`'s too. A damaged file raises `ValueError` and
    changes nothing.
    """
    if not isinstance(path, str | os.PathLike) or "\0" in os.fspath(path):
        raise ValueError(f"load_tuning: the path is {path!r}; name a file")
    return [
        TuningEntry(device, problem, instance, why_skipped or None)
        for device, problem, instance, why_skipped in _native.load_tuning(os.fsencode(path))
    ]


def clear_tuning() -> None:
    """Returns to the library's own choices."""
    _native.clear_tuning()
