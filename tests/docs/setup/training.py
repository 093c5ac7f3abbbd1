"""Gives docs/training.md the tiny model of docs/models.md."""

import runpy
from pathlib import Path

prepare = runpy.run_path(str(Path(__file__).with_name("models.py")))["prepare"]
