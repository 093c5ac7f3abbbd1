"""The FP8 training example."""

import pytest
import torch

from examples import training


@pytest.mark.parametrize("scaling", ["row", "delayed"])
def test_fp8_tracks_the_bf16_loss(device, scaling, capsys):
    assert training.main(["--steps", "30", "--scaling", scaling, "--device", str(device)]) == 0
    rows = [line.split("|")[2:4] for line in capsys.readouterr().out.splitlines()[2:]]
    bf16, fp8 = torch.tensor([[float(cell) for cell in row] for row in rows]).T
    assert len(fp8) == 10 and fp8[-1] < 0.7 * fp8[0]
    assert not torch.equal(fp8, bf16)


def test_lost_gradients_fail_the_run(monkeypatch):
    monkeypatch.setattr(training, "move_to_fp8", lambda blocks, _: blocks.requires_grad_(False))
    assert training.main(["--steps", "8", "--device", "cpu"]) == 1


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
