"""The gated MLP's two forms, against its reference."""

import pytest
import torch

from benchmarks.operations import mlp


@pytest.mark.parametrize("recipe", mlp.RECIPES)
@pytest.mark.parametrize("is_fused", [True, False])
def test_each_form_meets_the_bound_and_swapped_halves_do_not(recipe, is_fused):
    inputs = mlp.inputs(recipe, 70, 256, 512, torch.device("cpu"))
    measure = mlp.measure_against(*inputs)
    assert mlp.BOUND / 2 < measure(mlp.mlp(recipe, is_fused, *inputs)) < mlp.BOUND
    swapped = [torch.cat(x.chunk(2)[::-1]) for x in inputs[2:4]]
    assert measure(mlp.mlp(recipe, is_fused, *inputs[:2], *swapped, *inputs[4:])) > 0.5
