"""The norms' references accept PyTorch's results in float64, and nothing with a wrong row."""

import pytest
import torch

from benchmarks.operations import norm


@pytest.mark.parametrize("variant", norm.VARIANTS, ids=lambda one: one.name)
def test_the_reference_sees_a_fault_in_any_output(variant):
    inputs = variant.inputs_for(128, 256, torch.device("cpu"))
    measure, right = variant.reference(*inputs), variant.pytorch(*[one.double() for one in inputs])
    assert measure(right) < norm.BOUND
    for index, output in enumerate(right):
        for fault in (5, torch.nan):
            wrong = output.float().clone()
            wrong[-1] = fault
            assert measure((*right[:index], wrong, *right[index + 1 :])) > norm.BOUND


@pytest.mark.parametrize("variant", norm.VARIANTS, ids=lambda one: one.name)
def test_the_reference_sees_poison_between_its_runs(variant):
    inputs = variant.inputs_for(512, 64, torch.device("cpu"))
    measure, right = variant.reference(*inputs), variant.pytorch(*[one.double() for one in inputs])
    assert measure(right) < norm.BOUND
    unsampled_row = 100
    for index, output in enumerate(right):
        if output.dim() == 2:
            wrong = output.clone()
            wrong[unsampled_row].view(torch.uint8).fill_(0xFF)
            assert measure((*right[:index], wrong, *right[index + 1 :])) > norm.BOUND
