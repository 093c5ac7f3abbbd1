"""The whole command, on tiny shapes."""

import csv
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
import quantkernels as qk
import torch

from benchmarks import libraries, recorded, results, runner, timing
from benchmarks.__main__ import OPERATIONS, main
from benchmarks.model import Contender
from benchmarks.operations import attention, attention_error, decode, gemm, moe
from benchmarks.peers import attention as peers
from benchmarks.results import Status
from benchmarks.selection import Selection

NO_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch finds no GPU")
GEMM_SHAPES = [gemm.Shape(144, 256, 512), gemm.Shape(1, 1024, 256), gemm.Shape(256, 128, 256, 3)]
TINY = {
    ("attention", "SHAPES"): [attention.Shape(1, 256, 2, 1, 64)],
    ("attention_backward", "SHAPES"): [attention.Shape(1, 256, 2, 1, 64)],
    ("four_bit", "SHAPES"): [(128, 256)],
    ("gemm", "SHAPES"): GEMM_SHAPES,
    ("mlp", "SHAPES"): [(64, 256, 384)],
    ("moe", "LAYERS"): [moe.Layer("Tiny", 8, 2, 256, 128)],
    ("moe", "TOKENS"): [1, 96],
    ("quantize", "SHAPES"): [(128, 256)],
    ("weight_gradient", "SHAPES"): [gemm.Shape(128, 256, 2048, groups=3)],
    ("weight_only", "SHAPES"): [gemm.Shape(m, 256, 512) for m in (1, 80)],
}
ONE_CASE = ("--operations", "attention", "--only", "causal", "bf16")


@pytest.fixture
def run(monkeypatch, tmp_path):
    """Gives the exit status and the saved results."""
    for (operation, name), tiny in TINY.items():
        for kind in "CPU", "GPU":
            monkeypatch.setattr(f"benchmarks.operations.{operation}.{kind}_{name}", tiny)
    monkeypatch.setattr(decode, "CPU_BATCHES", [decode.even(2, 200)])
    monkeypatch.setattr(attention_error, "KEYS", (1024,))
    monkeypatch.setattr(timing, "MOST_SETS", 2)
    monkeypatch.setattr(timing, "PATIENCE_SECONDS", 0)

    def command(*arguments):
        status = main(["--device", "cpu", "--out", str(tmp_path), *arguments])
        return status, results.load(tmp_path / "results.csv")

    return command


def statuses(saved):
    return {result.library: result.status for result in saved}


@pytest.mark.parametrize("device", ["cpu", pytest.param("gpu", marks=NO_GPU)])
def test_every_case_is_verified_and_reported(run, tmp_path, device):
    status, saved = run("--device", device, "--peers", "PyTorch")
    assert status == 0
    assert {result.operation for result in saved} == set(OPERATIONS)
    # On the CPU, PyTorch adds up a bf16 norm's weight gradients in bf16.
    others = {(r.variant, r.library, r.status) for r in saved if r.status != Status.PASSED}
    assert others <= {("Layer norm backward", libraries.EAGER, Status.INEXACT)}
    assert all((result.rate is not None) == bool(result.unit) for result in saved)

    work = {(r.figure, r.variant): r.rate * r.microseconds * 1e6 for r in saved if r.rate}
    close = partial(pytest.approx, rel=1e-4)
    assert work["Attention", "bf16"] == close(4 * 2 * 256 * 256 * 64)
    assert work["Causal attention", "bf16"] == close(2 * 2 * 256 * 256 * 64)
    assert work["GEMM", "int8"] == close(2 * 144 * 256 * 512)
    assert work["Grouped GEMM", "FP8 block scale, 3 experts"] == close(2 * 256 * 128 * 256)
    assert work["Quantisation", "Per row"] == close(3 * 128 * 256)
    assert work["Norms", "Add + RMS norm + quantise"] == close(7 * 128 * 256)

    report = (tmp_path / "report.md").read_text()
    charts = list(tmp_path.glob("*.png"))
    assert len(charts) == len({result.figure for result in saved})
    assert all(f"(./{chart.name})" in report for chart in charts)


@pytest.mark.parametrize("right_calls", [0, 1], ids=["at once", "only while timed"])
def test_a_wrong_answer_fails_the_run_and_has_no_speed(run, monkeypatch, capsys, right_calls):
    factors = iter([1] * right_calls)
    right = qk.attention
    monkeypatch.setattr(qk, "attention", lambda *a, **k: right(*a, **k) * next(factors, 1.02))
    status, (ours, peer) = run(*ONE_CASE)
    assert (status, ours.status, ours.rate, peer.status) == (1, Status.FAILED, None, Status.PASSED)
    assert ours.error == pytest.approx(0.02, rel=0.1)
    assert "FAILED: Causal attention, bf16, 1x256x2/1x64" in capsys.readouterr().err


@pytest.mark.parametrize("factor,outcome", [(1.1, Status.INEXACT), (float("nan"), Status.FAILED)])
def test_a_case_that_promises_no_bound_must_still_be_finite(run, monkeypatch, factor, outcome):
    right = qk.attention
    monkeypatch.setattr(qk, "attention", lambda *a, **k: right(*a, **k) * factor)
    monkeypatch.setattr(attention, "Case", partial(attention.Case, promises_bound=False))
    _, (ours, _) = run(*ONE_CASE)
    assert ours.status == outcome


@pytest.mark.parametrize(
    "error,status,outcome",
    [(RuntimeError, 1, Status.FAILED), (NotImplementedError, 2, Status.REFUSED)],
)
def test_a_run_in_which_the_library_only_raises_is_no_success(
    run, monkeypatch, error, status, outcome
):
    def attend(*_, **__):
        raise error("the reason")

    monkeypatch.setattr(qk, "attention", attend)
    got, (ours, _) = run(*ONE_CASE)
    assert (got, ours.status, ours.note) == (status, outcome, f"{error.__name__}: the reason")


def test_peers_that_are_missing_refuse_or_err_do_not_stop_the_run(run, monkeypatch, tmp_path):
    def refuse(*_):
        raise RuntimeError("=head size 64 |\nis too small")

    contenders = [
        Contender(libraries.FLASH_ATTENTION_3, refuse),
        Contender(libraries.CUDNN, refuse),
        Contender(libraries.SDPA_FLASH, lambda q, k, v: (torch.zeros_like(q),)),
    ]
    variant = attention.Variant("bf16", attention.BF16_BOUND, lambda *_: contenders)
    monkeypatch.setattr(attention, "BF16", variant)
    monkeypatch.setitem(libraries.PEERS, libraries.FLASH_ATTENTION_3, "absent_module")
    status, (_, missing, refused, wrong) = run(*ONE_CASE)
    assert status == 0
    assert (missing.status, missing.note) == (Status.MISSING, "absent_module is not installed")
    assert refused.status == Status.REFUSED
    assert refused.note == "RuntimeError: =head size 64 | is too small"
    assert (wrong.status, wrong.error) == (Status.INEXACT, 1)
    report = (tmp_path / "report.md").read_text()
    assert "does not support 1 of 1 cases" in report and "RuntimeError" not in report
    assert "SDPA-flash is past the error bound" in report


def test_results_are_on_disk_before_the_run_ends(run, monkeypatch, tmp_path):
    seen = []

    def interrupt(*_):
        seen.extend(results.load(tmp_path / "results.csv"))
        raise KeyboardInterrupt

    monkeypatch.setattr(peers, "_sdpa", interrupt)
    with pytest.raises(KeyboardInterrupt):
        run(*ONE_CASE)
    assert statuses(seen) == {libraries.OURS: Status.PASSED}


def test_names_are_taken_as_people_type_them(run):
    _, saved = run("--operations", "Attention-Error, QUANTIZE", "--peers", "None", "--only", "PER")
    assert {result.operation for result in saved} == {"attention_error", "quantize"}
    assert statuses(saved) == {libraries.OURS: Status.PASSED}


@pytest.mark.parametrize(
    "option,value,fix",
    [
        ("--operations", "atention", "attention_error"),
        ("--operations", "", "attention_error"),
        ("--peers", "cutlass", "torch.compile"),
        ("--device", "tpu", "gpu:N"),
        ("--device", "gpu:99", "--device cpu"),
        ("--only", "nothing", "docs/performance.md"),
    ],
)
def test_a_bad_option_is_named_and_leaves_the_last_run(tmp_path, capsys, option, value, fix):
    (tmp_path / "results.csv").write_text("last run")
    assert main(["--out", str(tmp_path), option, value]) == 2
    message = capsys.readouterr().err
    assert option in message and f'"{value}"' in message and fix in message
    assert (tmp_path / "results.csv").read_text() == "last run"


@pytest.mark.parametrize("peer", [libraries.FLASH_ATTENTION_3, libraries.DEEPGEMM])
def test_each_recorded_figure_has_its_case_and_stays_on_its_device(peer):
    cases = [case for _, case in Selection(torch.device("cuda"), OPERATIONS, (peer,)).cases()]
    lines = Path(recorded.__file__).with_suffix(".csv").read_text().splitlines()
    rows = list(csv.DictReader(line for line in lines if not line.startswith("#")))
    found = [case for case in cases if recorded.look_up(case, peer, recorded.RECORDED_ON)]
    assert len(found) == sum(row["library"] == peer for row in rows) > 0
    for other in ("NVIDIA H200", "NVIDIA H100 PCIe"):
        assert not any(recorded.look_up(case, peer, other) for case in cases)


def test_a_recorded_figure_stands_in_for_a_missing_peer(monkeypatch):
    peer = libraries.FLASH_ATTENTION_3
    monkeypatch.setitem(libraries.PEERS, peer, "absent_module")
    selection = Selection(torch.device("cuda"), ("attention",), (peer,), ("bf16", "16384"))
    case = replace(
        selection.cases()[0][1],
        inputs=lambda: (torch.zeros(1),),
        reference=lambda _: None,
        contenders=[Contender(peer, None)],
    )
    (result,) = runner.run_case("attention", case, {"device": recorded.RECORDED_ON})
    assert (result.status, round(result.rate)) == (Status.RECORDED, 755)
