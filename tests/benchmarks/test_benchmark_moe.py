"""The MoE layer's variants and its peer, against their reference."""

import pytest
import torch

from benchmarks.operations import moe

LAYER = moe.Layer("small", 6, 2, 256, 192)


@pytest.mark.parametrize("variant", moe.VARIANTS, ids=lambda variant: variant.name)
def test_each_variant_meets_its_bound_and_other_routing_does_not(variant):
    ids, *others = variant.inputs(LAYER, 300, torch.device("cpu"))
    measure = variant.measure_against(ids, *others)
    assert measure(variant.run(ids, *others)) < (4e-2 if variant.quantizes_x else 1e-2)
    assert measure(variant.run(ids.flip(1), *others)) > 0.1


def test_the_peer_computes_the_same_layer():
    inputs = moe.BF16.inputs(LAYER, 70, torch.device("cpu"))
    assert moe.BF16.measure_against(*inputs)(moe.from_grouped_mm(*inputs)) < 1e-2
