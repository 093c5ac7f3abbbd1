"""The gradients that frozen quantised layers pass to their inputs."""

import pytest
import quantkernels as qk
import torch
from quantkernels.nn._experts import Experts
from quantkernels.nn._projection import Projection
from torch.nn import functional
from torch_reference import relative_error


def as_asked(function, is_compiled):
    torch.compiler.reset()
    return torch.compile(function, fullgraph=True, backend="aot_eager") if is_compiled else function


@pytest.mark.parametrize("is_compiled", [False, True], ids=["eager", "compiled"])
@pytest.mark.parametrize("recipe", ["e4m3", "rotated", "nvfp4", "reordered"])
def test_a_linear_layers_is_that_of_its_dequantised_weight(device, recipe, is_compiled):
    weight, order = (
        torch.randn(48, 128, device=device).bfloat16(),
        torch.randperm(128, device=device),
    )
    layer = {
        "e4m3": lambda: qk.nn.Linear(weight, weight[:, 0], scale_mode="block"),
        "rotated": lambda: qk.nn.Linear(weight, dtype="int8", hadamard=True),
        "nvfp4": lambda: qk.nn.Linear(weight, dtype="nvfp4"),
        "reordered": lambda: qk.nn.Linear(
            qk.quantize(weight[:, order], "int4", block=32, asymmetric=True), k_order=order
        ),
    }[recipe]()
    x = torch.randn(3, 7, 128, device=device).bfloat16().requires_grad_()
    y = as_asked(layer, is_compiled)(x)
    gradient = torch.randn_like(y)
    assert torch.equal(y, layer(x.detach()))
    (got,) = torch.autograd.grad(y, x, gradient)
    assert relative_error(got, gradient.double() @ layer.weight.double()) < 5e-3
    assert relative_error(got, gradient.double() @ weight.double()) < 0.15


@pytest.mark.parametrize("hadamard", [None, 128])
def test_it_reaches_a_norm_that_quantises(device, hadamard):
    gain, weight = torch.rand(128, device=device), torch.randn(48, 128, device=device)
    layer = qk.nn.Linear(weight, dtype="int8", hadamard=bool(hadamard))
    norm = qk.nn.RMSNorm(gain, quantize_to="int8", hadamard=hadamard)
    x, gradient = (
        torch.randn(2, 9, 128, device=device).requires_grad_(),
        torch.randn(2, 9, 48, device=device),
    )
    plain = functional.rms_norm(x, (128,), gain, 1e-6) @ layer.weight.T
    got, want = (torch.autograd.grad(y, x, gradient)[0] for y in (layer(norm(x)), plain))
    assert relative_error(got, want.double()) < 1e-5


@pytest.mark.parametrize("is_compiled", [False, True], ids=["eager", "compiled"])
def test_experts_give_those_of_x_and_the_routing_weights(device, is_compiled):
    gate_up, down = (
        Projection(
            qk.quantize(torch.randn(4, *shape, device=device) / 8, "mxfp4"),
            torch.randn(4, shape[0], device=device),
            torch.float32,
            None,
        )
        for shape in ((192, 64), (64, 96))
    )
    x, weights = (torch.randn(20, width, device=device).requires_grad_() for width in (64, 3))
    ids, gradient = torch.randint(5, (20, 3), device=device), torch.randn(20, 64, device=device)

    def plain(expert):
        gate, up = functional.linear(x, gate_up.dequantized()[expert], gate_up.bias[expert]).chunk(
            2, 1
        )
        out = functional.linear(
            functional.silu(gate) * up, down.dequantized()[expert], down.bias[expert]
        )
        return out * (weights * (ids == expert)).sum(1, keepdim=True)

    ours = as_asked(Experts(gate_up, down, "silu", "first"), is_compiled)(x, ids, weights)
    want = sum(map(plain, range(4)))
    assert relative_error(ours, want.double()) < 1e-2
    gradients = (torch.autograd.grad(y, (x, weights), gradient) for y in (ours, want))
    assert all(relative_error(a, b.double()) < 1e-5 for a, b in zip(*gradients, strict=True))
