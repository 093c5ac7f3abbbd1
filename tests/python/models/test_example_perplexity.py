"""The perplexity example, on tiny models in a folder."""

import math

import pytest
import torch
from tiny_models import batch, logits, tiny, transformers
from torch.distributions import Categorical, kl_divergence
from torch_reference import quantize, real, relative_error

perplexity = pytest.importorskip("examples.perplexity")
simulation = pytest.importorskip("examples.simulation")


@pytest.fixture
def arguments(tmp_path):
    tiny("llama", vocab_size=384).save_pretrained(tmp_path)
    tokenizer = transformers.GPT2Tokenizer(
        {chr(code): code for code in range(384)}, [], unk_token="\0", bos_token="\0", eos_token="\0"
    )
    tokenizer.save_pretrained(tmp_path)
    (tmp_path / "text").write_text(perplexity.options.TEXT.read_text()[:1401])
    return ["--model", str(tmp_path), "--text", str(tmp_path / "text"), "--context", "200"]


def test_it_prints_each_recipe_beside_its_simulation(arguments, device, capsys):
    assert perplexity.main([*arguments, "--device", str(device)]) == 0
    first, *lines = capsys.readouterr().out.strip().splitlines()
    assert "1,393 tokens; unquantised perplexity " in first
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines[3:]]
    modes = ["tensor fp32", "row fp32", "row int8", "block fp32"]
    recipes = [f"{dtype} {mode}" for dtype in ("e4m3", "int8") for mode in modes]
    assert [f"{row[0]} {row[1]}" for row in rows] == recipes
    assert all(float(row[2]) > 0 for row in rows)


def test_a_recipe_that_is_worse_than_its_simulation_fails_the_run(arguments, monkeypatch):
    monkeypatch.setattr(simulation, "rounded", lambda x, dtype, block: x.half().float())
    assert perplexity.main([*arguments, "--device", "cpu", "--scales", "ROW"]) == 1


def test_the_scores_are_transformers_loss_and_pytorchs_kl():
    model, other, ids = tiny("gpt2"), tiny("llama"), batch(None)["input_ids"]
    got = perplexity.score(model, list(ids), [perplexity.predict(other, piece) for piece in ids])
    loss = model(ids, labels=ids).loss.item()
    assert got.perplexity == pytest.approx(math.exp(loss), rel=1e-5)
    p, q = (Categorical(logits=logits(m, {"input_ids": ids})[:, :-1]) for m in (other, model))
    assert got.kl == pytest.approx(kl_divergence(p, q).mean().item(), rel=1e-5)


@pytest.mark.parametrize("dtype", ["e4m3", "int8"])
@pytest.mark.parametrize("block", [(0, 0), (1, 0), (1, 128), (128, 128)])
def test_the_simulation_rounds_as_the_reference_does(block, dtype):
    x = torch.randn(130, 260) * torch.rand(130, 1)
    assert (
        relative_error(simulation.rounded(x, dtype, block), real(quantize(x, dtype, block))) < 1e-7
    )


@pytest.mark.parametrize("kind", ["gpt2", "llama"])
def test_each_mode_is_the_recipe_that_is_simulated(kind):
    """In one layer, few roundings tip the other way, so most tokens' logits agree closely."""
    inputs = batch(None, tokens=140)
    for scales in simulation.BLOCKS:
        ours, simulated = (tiny(kind, num_hidden_layers=1) for _ in range(2))
        perplexity.quantize_model(ours, scale_mode=scales)
        simulation.simulate(simulated, "e4m3", scales)
        got, want = logits(ours, inputs), logits(simulated, inputs)
        assert ((got - want).norm(dim=1) / want.norm(dim=1)).median() < 1e-5


def test_a_bad_option_is_named(arguments, tmp_path, capsys):
    (tmp_path / "empty").mkdir()
    for changes, cause in (
        (["--context", "9999"], "--context is 9999; use 2 to 2048"),
        (["--text", "/dev/null"], "--text has 0 tokens"),
        (["--model", str(tmp_path / "empty")], "which does not load"),
    ):
        with pytest.raises(SystemExit, match="2"):
            perplexity.main([*arguments, *changes])
        assert cause in capsys.readouterr().err
