"""Attention's backward pass and its peer, against their reference."""

import pytest
import torch

from benchmarks.operations import attention_backward
from benchmarks.operations.attention import Shape
from benchmarks.peers import attention as peers
from benchmarks.reference.attention import measure_gradients


@pytest.mark.parametrize("causal", [False, True])
def test_both_meet_the_bound_and_the_other_mask_does_not(causal):
    cpu = torch.device("cpu")
    inputs = attention_backward.inputs(Shape(2, 600, 4, 2, 32), causal, torch.float32, cpu)
    measure = measure_gradients(causal, *inputs)
    assert measure(attention_backward.backward(causal, *inputs)) < 1e-5
    assert measure(peers.backward(cpu, causal).call(inputs)) < 1e-5
    assert measure(attention_backward.backward(not causal, *inputs)) > 0.1
