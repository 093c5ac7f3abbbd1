"""The recipes example, on a tiny model in a folder."""

import pytest
from test_example_perplexity import arguments  # noqa: F401
from tiny_models import tiny, transformers

recipes = pytest.importorskip("examples.recipes")


@pytest.mark.parametrize("is_encoder", [False, True])
def test_four_bits_are_smaller_and_further_than_int8(arguments, is_encoder, capsys):  # noqa: F811
    options = [*arguments, "--device", "cpu", "--tokens", "100"]
    if is_encoder:
        folder = arguments[1]
        tiny("bert", vocab_size=384).save_pretrained(folder)
        options.append("--encoder")
        with pytest.raises(SystemExit):
            recipes.main(options)
        assert "lacks a CLS, mask or SEP token" in capsys.readouterr().err
        marks = {"cls_token": "\1", "mask_token": "\2", "sep_token": "\3"}
        transformers.AutoTokenizer.from_pretrained(folder, **marks).save_pretrained(folder)
    recipes.main(options)
    rows = [line.split("|")[1:-1] for line in capsys.readouterr().out.splitlines() if "=" in line]
    kl = {recipe.strip(): float(cell) for recipe, cell, _ in rows}
    size = {recipe.strip(): float(cell) for recipe, _, cell in rows}
    assert len(rows) == len(recipes.RECIPES) - 2 * is_encoder
    assert 0 < kl["dtype=int8"] < kl["dtype=e4m3"] < kl["dtype=int4"]
    assert size["dtype=int4"] < size["dtype=int8"]
