"""The generation benchmark runs every recipe in each of its ways."""

import pytest

transformers = pytest.importorskip("transformers", minversion="5.27")

from benchmarks import generation  # noqa: E402


@pytest.mark.parametrize("way", ["--batch=2", "--static", "--requests=3"])
def test_each_recipe_gets_a_line(way, tmp_path, capsys, monkeypatch):
    config = transformers.LlamaConfig(
        vocab_size=97,
        hidden_size=64,
        intermediate_size=64,
        num_hidden_layers=1,
        num_attention_heads=2,
    )
    transformers.LlamaForCausalLM(config).save_pretrained(tmp_path)
    monkeypatch.setattr(generation, "ROUNDS", 1)
    generation.main([f"--model={tmp_path}", "--prompt=9", "--tokens=2", way])
    lines = capsys.readouterr().out.splitlines()
    assert [line.partition(":")[0] for line in lines] == ["unquantised", *generation.RECIPES]
    assert all("each token" in line for line in lines) and lines[0].endswith("(1.00x)")
