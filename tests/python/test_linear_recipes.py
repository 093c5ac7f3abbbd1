"""qk.nn.Linear in 4 bits, weight-only, rotated and from a Quantized, against float64."""

import pytest
import quantkernels as qk
import torch
from torch_reference import assert_identical, real, relative_error

N, K = 48, 192


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("name", ["int4", "MXFP4", "nvfp4", "mxfp8", "int8", "e4m3"])
def test_weight_only_multiplies_by_the_stored_weight(name, dtype, device):
    weight, bias, x = (torch.randn(shape).to(device, dtype) for shape in ((N, K), N, (2, 5, K)))
    linear = qk.nn.Linear(weight, bias, dtype=name, weight_only=True)
    stored = real(qk.dequantize(linear.quantized_weight))
    assert relative_error(weight, stored) < 0.13
    got = linear(x)
    assert got.dtype == dtype
    assert relative_error(got, real(x) @ stored.T + real(bias)) < 4e-3


def test_an_fp32_input_keeps_its_range_under_a_narrow_weight(device):
    linear = qk.nn.Linear(torch.randn(N, K, device=device), dtype="int4")
    x = torch.randn(3, K, device=device) * 1e9
    assert relative_error(linear(x), real(x) @ real(linear.weight).T) < 4e-3


@pytest.mark.parametrize(
    ("options", "inputs"),
    [
        ({"dtype": "int4", "activations": "int8"}, {"dtype": "int8", "block": 0}),
        ({"dtype": "mxfp4", "activations": "E4M3"}, {"dtype": "e4m3", "block": 0}),
        ({"dtype": "mxfp8"}, {"dtype": "mxfp8"}),
        ({"input_scale": 0.003}, {"dtype": "e4m3", "scale": 0.003}),
    ],
    ids=str,
)
def test_activations_are_quantised_as_asked(options, inputs, device):
    linear = qk.nn.Linear(torch.randn(N, K, device=device), **options)
    x = torch.randn(5, K, device=device)
    want = real(qk.dequantize(qk.quantize(x, **inputs))) @ real(linear.weight).T
    assert relative_error(linear(x), want) < 1e-3


def test_a_quantized_is_shared_and_k_order_puts_its_columns_back(device):
    weight, x = torch.randn(N, K, device=device), torch.randn(5, K, device=device).bfloat16()
    order = torch.randperm(K, device=device)
    operand = qk.quantize(weight[:, order], "int8", block=64, asymmetric=True)
    linear = qk.nn.Linear(operand, k_order=order)
    assert linear.weight_values is operand.values and linear(x).dtype == torch.bfloat16
    assert relative_error(linear.weight, real(weight)) < 1e-2
    assert relative_error(linear.half()(x.half()), real(x) @ real(weight).T) < 1e-2


@pytest.mark.parametrize(("k", "order"), [(256, 128), (192, 64), (96, 32), (80, None)])
def test_the_rotation_is_the_largest_that_divides_k(k, order, device):
    weight, x = torch.randn(N, k, device=device), torch.randn(9, k, device=device)
    x[:, 3] *= 40
    plain, rotated = (qk.nn.Linear(weight, dtype="int8", hadamard=on) for on in (False, True))
    assert rotated.hadamard == order and relative_error(rotated.weight, real(weight)) < 1e-2
    errors = [relative_error(layer(x), real(x) @ real(weight).T) for layer in (rotated, plain)]
    assert errors[0] < 0.75 * errors[1] if order else errors[0] == errors[1]


def test_a_state_dict_brings_its_rotation():
    weight, x = torch.randn(N, K), torch.randn(3, K)
    for on in (False, True):
        saved = qk.nn.Linear(weight, dtype="int8", hadamard=on)
        linear = qk.nn.Linear(weight * 2, dtype="int8", hadamard=not on)
        linear.load_state_dict(saved.state_dict())
        assert_identical(linear(x), saved(x))
    with pytest.raises(RuntimeError, match="is rotated, but the module is weight-only"):
        qk.nn.Linear(weight, dtype="int8", weight_only=True).load_state_dict(saved.state_dict())


def test_refusals():
    weight = torch.randn(N, K)
    rotated = qk.quantize(weight, "int8", block=0, hadamard=32)
    for cause, given, options in (
        ("quantised already", rotated, {"dtype": "int4"}),
        ("weight is rotated", rotated, {"weight_only": True}),
        ("use .out features, in features.", qk.quantize(weight[None], "int8"), {}),
        ("group_size is 48", weight, {"dtype": "int4", "group_size": 48}),
        ("group_size serves only int4", weight, {"group_size": 32}),
        ("hadamard rotates both operands", weight, {"dtype": "nvfp4", "hadamard": True}),
        ("weight_only is set, but activations", weight, {"weight_only": 1, "activations": "int8"}),
        ("input_scale is 0.0", weight, {"input_scale": 0.0}),
        ("input_scale needs", weight, {"dtype": "int4", "input_scale": 1.0}),
        ("k_order needs 16-bit", weight, {"k_order": torch.arange(K)}),
        ("k_order has shape", weight, {"dtype": "int4", "k_order": torch.arange(N)}),
    ):
        with pytest.raises(ValueError, match=cause):
            qk.nn.Linear(given, **options)
