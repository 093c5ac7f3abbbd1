"""The fine-tuning example, on a tiny model in a folder."""

import re

import pytest
from test_example_perplexity import arguments  # noqa: F401

fine_tune = pytest.importorskip("examples.fine_tune")
SHORT = ["--device", "cpu", "--tokens", "400", "--context", "32", "--steps", "20"]


def test_every_run_lowers_the_held_out_loss(arguments, capsys):  # noqa: F811
    assert fine_tune.main([*arguments, *SHORT]) == 0
    before, *after = map(float, re.findall(r"\d+\.\d{4}", capsys.readouterr().out))
    assert len(set(after)) == 4 and max(after) < before


def test_a_run_that_strays_fails(arguments, monkeypatch):  # noqa: F811
    monkeypatch.setattr(fine_tune, "TOLERANCE", 1e-7)
    assert fine_tune.main([*arguments, *SHORT, "--steps", "1"]) == 1
