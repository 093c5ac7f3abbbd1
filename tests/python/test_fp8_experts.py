"""The experts that train in FP8, against one FP8Linear for each, and against float64."""

import copy

import pytest
import quantkernels as qk
import torch
from torch.nn.functional import linear, silu
from torch_reference import assert_identical, relative_error

SCALINGS = ["tensor", "row", "block", "delayed"]
EXPERTS, HIDDEN, INNER, TOKENS = 5, 96, 80, 300


def draw(device, scaling, **options):
    """Expert 3 is never chosen, expert 0 often, and -1 and 5 are none."""
    shapes = [(2 * INNER, HIDDEN), (HIDDEN, INNER), (2 * INNER,), (HIDDEN,)]
    tensors = [torch.randn(EXPERTS, *shape, device=device) / 10 for shape in shapes]
    choices = torch.tensor([0, 0, 0, 1, 2, 4, -1, EXPERTS], device=device)
    ids = choices[torch.randint(len(choices), (TOKENS, 2))]
    x, gradient = torch.randn(2, TOKENS, HIDDEN, device=device)
    weights = torch.rand(TOKENS, 2, device=device).masked_fill(ids == -1, torch.nan)
    inputs = x, ids, weights, gradient * 1e-6
    return qk.nn.FP8Experts(*tensors, scaling=scaling, **options), inputs


def step(layer, x, ids, weights, gradient, forward=None):
    """The result, and the gradients of x, the routing weights and the parameters."""
    x, weights = x.detach().requires_grad_(), weights.detach().requires_grad_()
    y = (forward or layer)(x, ids, weights)
    return y, *torch.autograd.grad(y, [x, weights, *layer.parameters()], gradient.to(y.dtype))


def expert_by_expert(layer, multiply):
    def forward(x, ids, weights):
        out = 0
        for expert in (0, 1, 2, 4):
            tokens, slots = (ids == expert).nonzero(as_tuple=True)
            sums = multiply(x[tokens], layer.gate_up_proj[expert], layer.gate_up_proj_bias[expert])
            inner = silu(sums[:, :INNER]) * sums[:, INNER:]
            y = multiply(inner, layer.down_proj[expert], layer.down_proj_bias[expert])
            y = y * weights[tokens, slots, None]
            out = out + y.new_zeros(x.shape).index_add(0, tokens, y)
        return out

    return forward


@pytest.mark.parametrize("scaling", SCALINGS)
def test_the_result_and_every_gradient_are_near_float64s(device, scaling, poisoned):
    layer, inputs = draw(device, scaling)
    exact = expert_by_expert(layer, lambda *each: linear(*(one.double() for one in each)))
    want = step(layer, *inputs, exact)
    for _ in range(2):  # The second step has delayed scales.
        got = step(layer, *inputs)
        qk.nn.update_fp8_scales(layer)
        # e5m2 alone rounds a gradient by 5%, and it passes through two products.
        for one, other in zip(got, want, strict=True):
            assert relative_error(one, other.double()) < 0.12
        assert not any(each[3].any() for each in got[3:])


def test_in_blocks_each_expert_is_its_own_pair_of_linear_layers(device):
    layer, inputs = draw(device, "block")

    def multiply(x, weight, bias):
        one = qk.nn.FP8Linear(weight.detach(), bias.detach(), scaling="block")
        return torch.func.functional_call(one, {"weight": weight, "bias": bias}, x)

    # Without biases the padding rows are zeros, and so change no scale.
    layer.gate_up_proj_bias.data.zero_()
    want = step(layer, *inputs, expert_by_expert(layer, multiply))
    for one, other in zip(step(layer, *inputs), want, strict=True):
        assert relative_error(one, other.double()) < 2e-3


@pytest.mark.parametrize("scaling", ["block", "delayed"])
def test_compiling_under_autocast_changes_nothing(device, scaling):
    layer, inputs = draw(device, scaling, activation="GELU", gate="interleaved")
    twin = copy.deepcopy(layer)
    torch.compiler.reset()
    twin.compile(fullgraph=True, backend="aot_eager")
    for _ in range(2):
        with torch.autocast(device.type, torch.bfloat16):
            for one, other in zip(step(twin, *inputs), step(layer, *inputs), strict=True):
                assert_identical(one, other)
        qk.nn.update_fp8_scales(torch.nn.ModuleList([layer, twin]))


def test_no_tokens_give_gradients_of_zero(device, poisoned):
    for scaling in SCALINGS:
        layer, inputs = draw(device, scaling)
        assert not any(each.any() for each in step(layer, *(one[:0] for one in inputs)))


def test_wrong_shapes_and_words_are_named():
    gate_up, down = torch.ones(2, 12, 4), torch.ones(2, 4, 6)
    for arguments, options, message in [
        ((gate_up, down.mT), {}, "or set transposed"),
        ((gate_up[0], down), {}, r"gate_up_proj is torch.float32 of shape \[12, 4\]"),
        ((gate_up, down, None, torch.ones(4)), {}, r"down_proj_bias has shape \[4\]; use \[2, 4\]"),
        ((gate_up, down), {"gate": None}, "gate is None"),
        ((gate_up, down), {"activation": "relu"}, "activation is 'relu'"),
    ]:
        with pytest.raises(ValueError, match=message):
            qk.nn.FP8Experts(*arguments, **options)
    ids = torch.zeros(3, 2, dtype=torch.int64)
    with pytest.raises(ValueError, match=r"use \[tokens, 4\]"):
        qk.nn.FP8Experts(gate_up, down)(torch.ones(3, 5), ids, torch.ones(3, 2))
    with pytest.raises(ValueError, match=r"use \[3, top k\]"):
        qk.nn.FP8Experts(gate_up, down)(torch.ones(3, 4), ids, torch.ones(3, 1))
    with pytest.raises(ValueError, match=r"the ids are torch\.float32"):
        qk.nn.FP8Experts(gate_up, down)(torch.ones(3, 4), torch.ones(3, 2), ids)
