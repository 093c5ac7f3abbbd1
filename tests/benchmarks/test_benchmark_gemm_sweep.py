"""The GEMM sweep's shapes, its checks and its summary."""

import math

import pytest
import quantkernels as qk
import torch

from benchmarks.gemm_sweep import __main__ as command
from benchmarks.gemm_sweep import comparison, shapes
from benchmarks.operations.gemm import Shape

CPU = torch.device("cpu")
# Like gpt-oss's, its N and K end inside a block of scales.
RAGGED = Shape(5, 336, 208)
NAMES = {"FP8 per tensor", "FP8 per row", "FP8 block scale", "int8 per row", "bf16"}
NAMES |= {"cuBLASLt", "cuBLAS"}


def test_the_sweep_follows_its_seed():
    assert list(shapes.sweep(100, 1)) == list(shapes.sweep(100, 1)) != list(shapes.sweep(100, 2))


def test_m_is_log_uniform_and_every_layer_is_drawn():
    drawn = list(shapes.sweep(7000, 0))
    assert all(1 <= shape.m <= 16384 for shape in drawn)
    for octaves in (3, 7, 13):
        below = sum(math.log2(shape.m) <= octaves for shape in drawn)
        assert below / len(drawn) == pytest.approx(octaves / 14, abs=0.02)
    layers = {layer for model in shapes.MODELS.values() for layer in model.layers()}
    assert {(shape.n, shape.k) for shape in drawn} == layers


def test_a_shard_divides_n_before_the_activation_and_k_after_it():
    llama = shapes.MODELS["Llama 3 8B"].layers()
    assert {(6144, 4096), (28672, 4096), (3584, 4096), (4096, 1792), (4096, 512)} <= set(llama)
    gpt_oss = shapes.MODELS["gpt-oss"].layers()
    assert (2880, 720) in gpt_oss and (2880, 360) not in gpt_oss


def test_each_variant_and_peer_is_timed():
    times = comparison.measure(RAGGED, CPU, batches=1)
    assert set(times) == NAMES and min(times.values()) > 0


@pytest.mark.parametrize("wrong_from", [0, 1], ids=["at once", "only when timed"])
def test_a_wrong_result_ends_the_sweep(monkeypatch, wrong_from):
    gemm, calls = qk.gemm, []

    def faulty(*operands, **options):
        calls.append(None)
        return gemm(*operands, **options) * (1.02 if len(calls) > wrong_from else 1)

    monkeypatch.setattr(qk, "gemm", faulty)
    with pytest.raises(comparison.WrongResultError, match="FP8 per tensor, 5x336x208: an error of"):
        comparison.measure(RAGGED, CPU, batches=1)


def test_a_wrong_peer_ends_the_sweep(monkeypatch):
    monkeypatch.setattr(torch, "mm", lambda a, b: a @ b * 1.1)
    with pytest.raises(comparison.WrongResultError, match="cuBLAS, bf16"):
        comparison.measure(RAGGED, CPU, batches=1)


def test_the_summary_has_the_mean_the_worst_and_the_count():
    even = dict.fromkeys(NAMES, 10.0)
    times = [even | {"cuBLASLt": 80.0, "FP8 per row": 10.4}, even | {"cuBLASLt": 5.0}]
    lines = list(comparison.summary([Shape(1, 2, 3), Shape(4, 5, 6)], times))
    assert lines[0].endswith("over cuBLASLt: 2.00, 0.50 at 4x5x6; 1 of 2 at most 5% slower")
    assert lines[1].endswith("over FP8 per tensor: 0.98, 0.96 at 1x2x3; 2 of 2 at most 5% slower")


def test_the_command_names_what_it_lacks(monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    for arguments, message in (([], "needs a GPU"), (["--count", "0"], "at least 1")):
        with pytest.raises(SystemExit):
            command.main(arguments)
        assert message in capsys.readouterr().err


def test_the_list_needs_no_gpu(monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    command.main(["--list", "--count", "3", "--seed", "4"])
    listed = [Shape(*map(int, line.split()[:3])) for line in capsys.readouterr().out.splitlines()]
    assert listed == list(command.sweep(3, 4))
