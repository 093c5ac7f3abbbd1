"""quantkernels.nn against the formulas in float64."""

import pytest
import quantkernels as qk
import torch
import torch_reference as reference
from torch.nn import functional

# The blocks of x and of the weight.
BLOCKS = {"tensor": ((0, 0), (0, 0)), "row": ((1, 0), (1, 0)), "block": ((1, 128), (128, 128))}


def rounded(x, name, block):
    return reference.real(reference.quantize(x.reshape(-1, x.shape[-1]), name, block)).view(x.shape)


@pytest.mark.parametrize("scale_mode", BLOCKS)
@pytest.mark.parametrize("name", ["e4m3", "int8"])
def test_linear(name, scale_mode, device):
    weight, bias = torch.randn(144, 272, device=device), torch.randn(144, device=device)
    linear = qk.nn.Linear(weight, bias, dtype=name, scale_mode=scale_mode.upper())
    weight64 = rounded(weight, name, BLOCKS[scale_mode][1])
    assert reference.relative_error(linear.weight, weight64) < 1e-7
    for shape in [(), (5,), (3, 7), (2, 1, 3)]:
        x = torch.randn(*shape, 272, device=device)
        want = rounded(x, name, BLOCKS[scale_mode][0]) @ weight64.T + reference.real(bias)
        assert reference.relative_error(linear(x), want) < 1e-3
    assert linear(weight.new_empty(2, 0, 272)).shape == (2, 0, 144)


CONVERSIONS = {
    "to": lambda module, device: module.to(device, torch.bfloat16),
    "bfloat16": lambda module, device: module.to(device).bfloat16(),
    "type": lambda module, device: module.to(device).type(torch.bfloat16),
}


@pytest.mark.parametrize("convert", CONVERSIONS.values(), ids=CONVERSIONS)
@pytest.mark.parametrize("name", ["e4m3", "int8"])
def test_changing_a_linears_type_leaves_its_values_and_scales(name, convert, device):
    linear = qk.nn.Linear(torch.randn(32, 48), torch.randn(32), dtype=name)
    x, before = torch.randn(4, 48).bfloat16(), linear.quantized_weight
    want = reference.real(linear(x))
    convert(torch.nn.Sequential(linear), device)
    reference.assert_identical(linear.quantized_weight, before)
    got = linear(x.to(device))
    assert got.dtype == linear.weight.dtype == torch.bfloat16
    assert reference.relative_error(got, want) < 5e-3


def test_a_linear_made_without_memory_loads_a_state_dict():
    weight, x = torch.randn(2, 32, 48)
    saved, linear = qk.nn.Linear(weight), qk.nn.Linear(weight.to("meta"))
    assert list(saved.state_dict()) == ["weight_values", "weight_scales"]
    linear.to_empty(device="cpu").load_state_dict(saved.state_dict())
    reference.assert_identical(linear(x), saved(x))


@pytest.mark.parametrize("assign", [False, True])
def test_a_state_dict_of_other_types_is_refused(assign):
    saved = qk.nn.Linear(torch.randn(32, 48)).state_dict()
    narrowed = saved | {"weight_scales": saved["weight_scales"].half()}
    for name, state, cause in (
        ("int8", saved, "weight_values is torch.float8_e4m3fn, but the module holds torch.int8"),
        ("e4m3fnuz", saved, "the module holds torch.float8_e4m3fnuz"),
        ("e4m3", narrowed, "weight_scales is torch.float16"),
    ):
        linear = qk.nn.Linear(torch.randn(32, 48), dtype=name)
        before = linear.weight
        with pytest.raises(RuntimeError, match=cause):
            linear.load_state_dict(state, strict=False, assign=assign)
        reference.assert_identical(linear.weight, before)


@pytest.mark.parametrize("scale_mode", BLOCKS)
def test_a_norm_quantises_for_a_linear(scale_mode, device):
    x, weight = torch.randn(2, 9, 272, device=device), torch.randn(272, device=device)
    linear = qk.nn.Linear(torch.randn(16, 272, device=device), scale_mode=scale_mode)
    for kind in (qk.nn.LayerNorm, qk.nn.RMSNorm):
        x8 = kind(weight, quantize_to="e4m3", scale_mode=scale_mode)(x)
        assert isinstance(x8, qk.Quantized)
        reference.assert_identical(linear(x8), linear(kind(weight)(x)))


def test_norms_and_their_gradients(device):
    x, weight, bias = (torch.randn(shape, device=device) for shape in ((5, 40), 40, 40))
    x64, weight64, bias64 = (reference.real(t).requires_grad_() for t in (x, weight, bias))
    for norm, want in (
        (
            qk.nn.LayerNorm(weight, bias, 0.1),
            functional.layer_norm(x64, [40], weight64, bias64, 0.1),
        ),
        (
            qk.nn.RMSNorm(weight, 0.2, zero_centered_weight=True),
            functional.rms_norm(x64, [40], 1 + weight64, 0.2),
        ),
    ):
        got = norm(x)
        assert reference.relative_error(got, want) < 1e-5
        got.square().sum().backward()
        (gradient,) = torch.autograd.grad(want.square().sum(), weight64)
        assert reference.relative_error(norm.weight.grad, gradient) < 1e-5


def test_a_16_bit_norm_takes_an_fp32_stream_that_16_bits_could_not_hold():
    x, weight = torch.randn(3, 40) * 1e6, torch.randn(40).half()
    got = qk.nn.RMSNorm(weight)(x)
    assert got.dtype == torch.float16
    want = functional.rms_norm(x.double(), [40], weight.double())
    assert reference.relative_error(got, want) < 1e-3


def test_refusals():
    weight = torch.randn(4, 8)
    linear, tiles = qk.nn.Linear(weight), qk.quantize(torch.randn(2, 3, 8), "e4m3", block=(2, 8))
    for cause, call in {
        r"x has shape \[8, 4\]; use \[..., 8\]": lambda: linear(weight.T),
        "x is of type list": lambda: linear([1.0] * 8),
        "use scales per tensor, or within each row": lambda: linear(tiles),
        r"weight is torch.float32 of shape \[8\]": lambda: qk.nn.Linear(weight[0]),
        r"bias has shape \[8\].*use \[4\]": lambda: qk.nn.Linear(weight, weight[0]),
        "scale_mode is None": lambda: qk.nn.Linear(weight, scale_mode=None),
        r"RMSNorm: weight has shape \[4, 8\]": lambda: qk.nn.RMSNorm(weight),
    }.items():
        with pytest.raises(ValueError, match=cause):
            call()
    with pytest.raises(NotImplementedError, match="has no backward"):
        linear(weight.requires_grad_()).sum().backward()
