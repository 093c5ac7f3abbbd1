"""Prepacked weights give the plain ones' results, and are never what is saved."""

import copy
import io

import pytest
import quantkernels as qk
import torch
from quantkernels._ops.prepack import interleaved
from test_weight_only_gemm import RECIPES, product, weights
from torch.utils._pytree import tree_map
from torch_reference import assert_identical, relative_error

BF16, FP32 = torch.bfloat16, torch.float32
FOUR_BIT = ["int4", "asymmetric int4", "mxfp4", "nvfp4"]


def parts(weight):
    return (
        weight.values,
        weight.scales,
        *(part for part in (weight.zero_points, weight.tensor_scale) if part is not None),
    )


@pytest.mark.parametrize("k", [576, 80])
@pytest.mark.parametrize("recipe", RECIPES)
def test_gemm_and_dequantize_take_either(device, recipe, k):
    weight = weights(recipe, 72, k, device=device)
    packed = qk.prepack(weight)
    is_hopper = device.type == "cuda" and torch.cuda.get_device_capability() == (9, 0)
    assert packed.is_prepacked == (is_hopper and recipe in FOUR_BIT and k % 32 == 0)
    assert packed.is_prepacked or packed is weight
    assert qk.prepack(packed) is packed
    assert_identical(qk.dequantize(packed), qk.dequantize(weight))
    for m in 1, 300:
        x = torch.randn(m, k, dtype=BF16, device=device)
        for a in x, x.half(), *[qk.quantize(x, "int8", block=0)] * (recipe in FOUR_BIT):
            real = qk.dequantize(a) if isinstance(a, qk.Quantized) else a
            assert relative_error(qk.gemm(a, packed, out_dtype=FP32), product(real, weight)) < 4e-3


@pytest.mark.parametrize("recipe", ["int4", "mxfp4"])
def test_moe_takes_either_and_it_compiles(device, recipe):
    stacks = weights(recipe, 4, 192, 128, device=device), weights(recipe, 4, 128, 96, device=device)
    x = torch.randn(37, 128, dtype=BF16, device=device)
    routing = qk.route(torch.randn(37, 4, device=device), 2)
    compiled = torch.compile(qk.moe, backend="aot_eager", fullgraph=True)
    for layer in qk.moe, compiled:
        assert_identical(layer(x, *map(qk.prepack, stacks), *routing), qk.moe(x, *stacks, *routing))


@pytest.mark.parametrize("recipe", FOUR_BIT)
def test_what_is_saved_copied_or_made_a_layer_is_plain(device, recipe):
    weight = weights(recipe, 8, 64, device=device)
    packed = interleaved(weight)
    assert packed.is_prepacked and not torch.equal(packed.stored_values, weight.values)
    assert_identical(parts(packed), parts(weight))
    assert packed.to(device) is packed
    file = io.BytesIO()
    torch.save(packed, file)
    file.seek(0)
    restored = [torch.load(file), copy.deepcopy(packed), qk.nn.Linear(packed).quantized_weight]
    restored.append(tree_map(torch.clone, packed))
    if device.type != "cpu":
        restored.append(packed.to("cpu").to(device))
    for each in restored:
        assert type(each) is qk.Quantized and each.block == weight.block
        assert_identical(parts(each), parts(weight))


def test_an_exported_program_never_holds_the_layout():
    class Layer(torch.nn.Module):
        weight = interleaved(weights("int4", 8, 64, device="cpu"))

        def forward(self, x):
            return qk.gemm(x, self.weight)

    with pytest.raises(NotImplementedError, match="export with the plain weight"):
        torch.export.export(Layer(), (torch.ones(1, 64, dtype=BF16),))


def test_without_a_device_to_ask_it_returns_the_weight(device):
    weight = weights("int4", 8, 64, device=device)
    assert not torch.compile(qk.prepack, backend="eager", fullgraph=True)(weight).is_prepacked
    assert not qk.prepack(weight.to("meta")).is_prepacked


def test_a_device_without_the_layout_says_so():
    packed = interleaved(weights("int4", 8, 64, device="cpu"))
    with pytest.raises(NotImplementedError, match="prepacked"):
        qk.gemm(torch.ones(1, 64, dtype=BF16), packed)
    with pytest.raises(NotImplementedError, match="prepacked"):
        qk.dequantize(packed)


def test_wrong_arguments_are_named():
    with pytest.raises(ValueError, match="use a Quantized"):
        qk.prepack(torch.ones(8, 64))
    with pytest.raises(ValueError, match="activation_dtype is 'half'"):
        qk.prepack(weights("int4", 8, 64, device="cpu"), activation_dtype="half")
    with pytest.raises(ValueError, match=r"\[N, K\]"):
        qk.prepack(weights("int4", 64, device="cpu"))
