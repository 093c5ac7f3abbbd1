"""The FP8 training example."""

import pytest
import torch
from torch_reference import quantize, real, relative_error

from examples import training
from examples.fp8_linear import LARGEST, DelayedScaling, FP8Linear


def test_fp8_tracks_the_bf16_loss(device, capsys):
    assert training.main(["--steps", "30", "--device", str(device)]) == 0
    rows = [line.split("|")[2:4] for line in capsys.readouterr().out.splitlines()[2:]]
    bf16, fp8 = torch.tensor([[float(cell) for cell in row] for row in rows]).T
    assert len(fp8) == 10 and fp8[-1] < 0.7 * fp8[0]
    assert not torch.equal(fp8, bf16)


def test_lost_gradients_fail_the_run(monkeypatch):
    monkeypatch.setattr("examples.fp8_linear.LARGEST", (448.0, 448.0, 1e-9))
    assert training.main(["--steps", "8", "--device", "cpu"]) == 1


def test_the_three_products_use_the_last_steps_scales(device):
    scaling = DelayedScaling(1, device)
    layer = FP8Linear(torch.nn.Parameter(torch.randn(48, 32, device=device)), scaling, 0)
    x = torch.randn(64, 32, device=device, requires_grad=True)
    gradient = (torch.randn(64, 48, device=device) * 1e-7).bfloat16()
    layer(x).backward(gradient)
    assert not x.grad.any()  # Too small for e5m2 until the scaling has seen it.
    scaling.end_step()

    x.grad = layer.weight.grad = None
    y = layer(x)
    y.backward(gradient)
    x8, weight8, gradient8 = (
        real(quantize(tensor.detach(), name, (0, 0), max_value=largest / 2))
        for tensor, name, largest in zip(
            (x, layer.weight, gradient), ("e4m3", "e4m3", "e5m2"), LARGEST, strict=True
        )
    )
    assert relative_error(y, x8 @ weight8.T) < 4e-3
    assert relative_error(x.grad, gradient8 @ weight8) < 4e-3
    assert relative_error(layer.weight.grad, gradient8.T @ x8) < 1e-3


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--steps", "0"], '"0" is no count'),
        (["--device", "tpu"], '--device: it is "tpu"; use cpu'),
        (["--device", "GPU:99"], '"GPU:99", but PyTorch finds'),
        (["--text", "absent.txt"], "cannot read absent.txt"),
        (["--text", "/dev/null"], "--text has 0 bytes"),
    ],
)
def test_a_bad_option_is_named(arguments, cause, capsys):
    with pytest.raises(SystemExit, match="2"):
        training.main(arguments)
    assert cause in capsys.readouterr().err
