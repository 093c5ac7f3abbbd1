"""The recipes example, on a tiny model in a folder."""

import pytest
from test_example_perplexity import arguments  # noqa: F401

recipes = pytest.importorskip("examples.recipes")


def test_four_bits_are_smaller_and_further_than_int8(arguments, capsys):  # noqa: F811
    recipes.main([*arguments, "--device", "cpu", "--tokens", "100"])
    rows = [line.split("|")[1:-1] for line in capsys.readouterr().out.splitlines() if "=" in line]
    kl = {recipe.strip(): float(cell) for recipe, cell, _ in rows}
    size = {recipe.strip(): float(cell) for recipe, _, cell in rows}
    assert len(rows) == len(recipes.RECIPES)
    assert 0 < kl["dtype=int8"] < kl["dtype=e4m3"] < kl["dtype=int4"]
    assert size["dtype=int4"] < size["dtype=int8"]
