"""The layer that trains in FP8, against float64 on operands that PyTorch has rounded."""

import copy

import pytest
import quantkernels as qk
import torch
from torch.utils.checkpoint import checkpoint
from torch_reference import assert_identical, quantize, real, relative_error

SCALINGS = ["tensor", "row", "block", "delayed"]


def step(layer, x, gradient):
    """The result, and the gradients of x and the parameters."""
    x = x.detach().requires_grad_()
    y = layer(x)
    return y, *torch.autograd.grad(y, [x, *layer.parameters()], gradient.to(y.dtype))


def draw(device, scaling):
    dense = torch.nn.Linear(160, 144, device=device)
    layer = qk.nn.FP8Linear(dense.weight, dense.bias, scaling=scaling)
    return layer, torch.randn(200, 160, device=device), torch.randn(200, 144, device=device) * 1e-7


def assert_products_match(layer, x, gradient, rounded):
    """`rounded(tensor, role)` has K last."""
    y, of_x, of_weight, of_bias = step(layer, x, gradient)
    weight = layer.weight.detach()
    assert (
        relative_error(y, rounded(x, 0) @ rounded(weight, 1).T + real(layer.bias.detach())) < 1e-3
    )
    assert relative_error(of_x, rounded(gradient, 2) @ rounded(weight.T, 1).T) < 1e-3
    assert relative_error(of_weight, rounded(gradient.T, 2) @ rounded(x.T, 0).T) < 1e-3
    assert relative_error(of_bias, real(gradient).sum(0)) < 1e-5


@pytest.mark.parametrize(
    ("scaling", "blocks", "of_gradient"),
    [
        ("tensor", [(0, 0)] * 3, "e5m2"),
        ("delayed", [(0, 0)] * 3, "e5m2"),
        ("row", [(1, 0)] * 3, "e4m3"),
        ("block", [(1, 128), (128, 128), (1, 128)], "e4m3"),
    ],
)
def test_all_three_products_have_current_scales_at_first(device, scaling, blocks, of_gradient):
    def rounded(tensor, role):
        return real(quantize(tensor, of_gradient if role == 2 else "e4m3", blocks[role]))

    assert_products_match(*draw(device, scaling), rounded)


def test_delayed_scales_come_from_the_steps_before(device):
    layer, x, gradient = draw(device, "delayed")
    layer(x)
    qk.nn.update_fp8_scales(layer)  # No gradient has been seen, so this changes nothing.
    assert step(layer, x, gradient)[1].any()
    qk.nn.update_fp8_scales(layer)

    # The margin leaves room for twice the amax, which the first step's x has times 3 / 2.
    def rounded(tensor, role):
        name, largest = ("e5m2", 57344) if role == 2 else ("e4m3", 448)
        return real(quantize(tensor, name, (0, 0), max_value=largest / (3 if role == 0 else 2)))

    assert_products_match(layer, x / 1.5, gradient, rounded)
    assert layer.bfloat16().multipliers.dtype == torch.float32
    assert list(layer.state_dict()) == ["weight", "bias"]


@pytest.mark.parametrize("scaling", SCALINGS)
@pytest.mark.parametrize("how", ["compiled", "checkpointed"])
def test_under_autocast_compiling_and_checkpointing_change_nothing(device, scaling, how):
    layer, x, gradient = draw(device, scaling)
    twin = copy.deepcopy(layer)
    torch.compiler.reset()
    if how == "compiled":
        twin.compile(fullgraph=True, backend="aot_eager")
    else:
        twin.forward = lambda x, plain=twin.forward: checkpoint(plain, x, use_reentrant=False)
    for size in 1, 0.5, 1.7:
        with torch.autocast(device.type, torch.bfloat16):
            got, want = (
                step(each, x.view(2, 100, -1) * size, gradient.view(2, 100, -1))
                for each in (twin, layer)
            )
        assert want[0].dtype == torch.bfloat16
        for one, other in zip(got, want, strict=True):
            assert_identical(one, other)
        qk.nn.update_fp8_scales(torch.nn.ModuleList([layer, twin]))


def test_no_tokens_give_gradients_of_zero(device, poisoned):
    for scaling in SCALINGS:
        layer, x, gradient = draw(device, scaling)
        assert not step(layer, x[:0], gradient[:0])[2].any()


def test_a_model_keeps_its_parameters_ties_and_skipped_layers():
    shared = torch.nn.Linear(16, 16)
    model = torch.nn.Sequential(shared, torch.nn.ReLU(), shared, torch.nn.Linear(16, 4)).eval()
    parameters, keys = list(model.parameters()), list(model.state_dict())
    with pytest.raises(ValueError, match="scaling is 'rows'"):
        qk.nn.convert_to_fp8(model, scaling="rows")
    assert qk.nn.convert_to_fp8(model, scaling="Block", skip="3") == ["0", "2"]
    assert model[0] is model[2] and type(model[0]) is qk.nn.FP8Linear and not model[0].training
    assert all(a is b for a, b in zip(model.parameters(), parameters, strict=True))
    assert list(model.state_dict()) == keys and type(model[3]) is torch.nn.Linear
    model[3].register_forward_hook(lambda *_: None)
    with pytest.raises(ValueError, match="3 has a hook"):
        qk.nn.convert_to_fp8(model)
