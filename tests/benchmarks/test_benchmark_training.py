"""The training benchmark checks each scaling's gradient before it times it."""

import pytest

pytest.importorskip("transformers")

from benchmarks import training

SMALL = ["--tokens=32", "--hidden=512", "--eager"]


def test_each_scaling_gets_a_line(capsys):
    training.main(SMALL)
    names = [line.partition(":")[0] for line in capsys.readouterr().out.splitlines()]
    assert names == ["bf16", "FP8, tensor", "FP8, row", "FP8, block"]


def test_a_wrong_gradient_fails(monkeypatch):
    def spoil(model, **_):
        model.norm.weight.data *= 2

    monkeypatch.setattr(training.qk.nn, "convert_to_fp8", spoil)
    with pytest.raises(SystemExit, match="100% from bf16's"):
        training.main(SMALL)
