"""The decoder layer's benchmark times only what is right."""

import pytest
import torch

from benchmarks.layer import __main__ as command
from benchmarks.layer import bf16
from benchmarks.layer.fp8 import FP8Layer
from benchmarks.layer.problem import Problem, measure_against

SIZES, STEPS = command.SMALL
CPU = torch.device("cpu")
each_step = pytest.mark.parametrize("step", STEPS, ids=str)


def test_every_layer_is_right_and_timed(device, capsys):
    assert command.main(["--small", "--device", str(device)]) == 0
    rows = [line for line in capsys.readouterr().out.splitlines() if "%" in line]
    assert len(rows) == 2 * (1 + len(bf16.attentions(device)))
    assert all(" us |" in row for row in rows)
    assert sum("**" in row for row in rows) == 2


@each_step
@pytest.mark.parametrize("fault", ["slots", "lengths", "sin", "mlp_norm"])
def test_a_faulty_layer_fails_the_check(step, fault):
    problem = Problem(SIZES, step, CPU)
    measure, layer = measure_against(problem), FP8Layer(problem)
    if fault == "slots":
        layer.slots[-1] = -1
    elif fault == "lengths":
        layer.lengths -= 3
    elif fault == "sin":
        problem.sin *= -1
    else:
        problem.mlp_norm = problem.attention_norm
    assert measure(layer(*problem.inputs)) > command.FP8_BOUND


def test_a_wrong_result_gets_no_time_and_fails_the_run(monkeypatch, capsys):
    monkeypatch.setattr("benchmarks.layer.fp8.CALIBRATED_SCALE", 1 / 448)
    monkeypatch.setattr(command, "SMALL", (SIZES, STEPS[1:]))
    assert command.main(["--small", "--device", "cpu"]) == 1
    assert f"| {command.FP8} | past the error bound of 15% |" in capsys.readouterr().out


@each_step
def test_the_bf16_layers_trace_whole(step):
    problem = Problem(SIZES, step, CPU)
    measure = measure_against(problem)
    for attend in bf16.attentions(CPU).values():
        torch.compiler.reset()
        layer = torch.compile(bf16.BF16Layer(problem, attend), fullgraph=True, backend="eager")
        assert measure(layer(*problem.inputs)) < command.BF16_BOUND
