"""quantkernels.nn against the formulas in float64."""

import copy
import operator

import pytest
import quantkernels as qk
import torch
import torch_reference as reference
from torch.nn import functional

# The blocks of x and of the weight.
BLOCKS = {"tensor": ((1, 0), (0, 0)), "row": ((1, 0), (1, 0)), "block": ((1, 128), (128, 128))}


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


@pytest.mark.parametrize("scale_mode", BLOCKS)
@pytest.mark.parametrize("name", ["e4m3", "int8"])
def test_an_outlier_token_does_not_change_the_others(name, scale_mode, device):
    linear = qk.nn.Linear(torch.randn(32, 256, device=device), dtype=name, scale_mode=scale_mode)
    x = torch.randn(9, 256, device=device)
    before = linear(x)
    x[-1] *= 1000
    assert torch.equal(linear(x)[:-1], before[:-1])


@pytest.mark.parametrize("autocast", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
def test_under_autocast_a_linear_gives_the_type_that_pytorchs_does(dtype, autocast, device):
    dense, x = torch.nn.Linear(48, 32).to(device, dtype), torch.randn(4, 48, device=device)
    linear = qk.nn.Linear(dense.weight, dense.bias)
    with torch.autocast(device.type, autocast):
        got, want = linear(x), dense(x)
    assert got.dtype == want.dtype
    assert reference.relative_error(got, reference.real(linear(x))) < 5e-3


def assign_a_row(linear):
    linear.weight[0] = 1


WRITES = {
    "+=": lambda linear: operator.iadd(linear.weight, 1),
    "data +=": lambda linear: operator.iadd(linear.weight.data, 1),
    "data =": lambda linear: setattr(linear.weight, "data", torch.ones(4, 8)),
    "weight =": lambda linear: setattr(linear, "weight", torch.nn.Parameter(torch.ones(4, 8))),
    "[] =": assign_a_row,
    "copy_": lambda linear: linear.weight.detach().copy_(torch.ones(4, 8)),
    "view": lambda linear: linear.weight.T[1].float().zero_(),
    "chunk": lambda linear: linear.weight.chunk(2)[1].mul_(2),
    "out": lambda linear: torch.add(torch.ones(4, 8), 1, out=linear.weight),
    "init": lambda linear: torch.nn.init.normal_(linear.weight),
    "inplace": lambda linear: functional.relu(linear.weight, inplace=True),
    "aten": lambda linear: torch.ops.aten.add_.Scalar(linear.weight, 1),
    "numpy": lambda linear: linear.weight.numpy().fill(1),
}


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_a_write_to_a_linears_weight_raises(write, mode):
    with mode(), pytest.raises((RuntimeError, ValueError), match="read-only"):
        write(qk.nn.Linear(torch.randn(4, 8)))


def test_a_linears_weight_reads_as_a_tensor(device):
    linear = qk.nn.Linear(torch.randn(16, 32, device=device))
    want = qk.dequantize(linear.quantized_weight, torch.float32)
    for got in (
        linear.weight.clone(),
        copy.deepcopy(linear.weight),
        linear.weight * 1,
        torch.cat(linear.weight.chunk(2)),
        torch.zeros_like(want).add_(linear.weight),
        torch.compile(lambda: linear.weight * 1, fullgraph=True, backend="eager")(),
    ):
        assert type(got) is torch.Tensor and torch.equal(got, want)
    assert torch.equal(qk.nn.Linear(linear.weight).weight_scales, qk.nn.Linear(want).weight_scales)
    assert linear.weight.tolist() == want.tolist() and repr(linear.weight) == repr(want)


def test_a_parameter_of_a_linears_weight_is_a_copy_that_trains():
    linear = qk.nn.Linear(torch.randn(16, 32))
    parameter = torch.nn.Parameter(linear.weight)
    (3 * parameter).sum().backward()
    torch.optim.SGD([parameter], lr=1).step()
    assert torch.equal(parameter, linear.weight - 3)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("write", ["+=", "data +=", "[] =", "copy_", "view", "chunk", "out"])
def test_a_compiled_write_to_a_linears_weight_raises(write, mode):
    linear = qk.nn.Linear(torch.randn(4, 8))
    torch.compiler.reset()
    with mode(), pytest.raises(RuntimeError, match="read-only"):
        torch.compile(lambda: WRITES[write](linear), backend="eager")()


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_compiled_code_reads_a_linears_weight_as_a_tensor(backend):
    linear, x = qk.nn.Linear(torch.randn(16, 32).relu()), torch.randn(3, 32)

    def read():
        weight = linear.weight
        assert isinstance(weight, torch.Tensor)
        return weight == 0, qk.gemm(x, weight), weight.data[1].clone().mul_(2)

    reference.assert_identical(torch.compile(read, fullgraph=True, backend=backend)(), read())


def test_a_linears_weight_is_read_across_a_graph_break():
    linear, x = qk.nn.Linear(torch.randn(16, 32)), torch.randn(3, 32)

    def multiply():
        weight = linear.weight
        torch._dynamo.graph_break()
        return x.to(weight.dtype) @ weight.T

    assert torch.equal(torch.compile(multiply, backend="eager")(), x @ linear.weight.T)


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
def test_a_state_dict_of_another_recipe_is_refused(assign):
    saved = qk.nn.Linear(torch.randn(32, 48)).state_dict()
    narrowed = saved | {"weight_scales": saved["weight_scales"].half()}
    per_tensor = qk.nn.Linear(torch.randn(32, 48), scale_mode="tensor").state_dict()
    for name, state, cause in (
        ("int8", saved, "weight_values is torch.float8_e4m3fn .* holds torch.int8"),
        ("e4m3fnuz", saved, "the module holds torch.float8_e4m3fnuz"),
        ("e4m3", narrowed, "weight_scales is torch.float16"),
        ("e4m3", per_tensor, r"of shape \[1, 1\].*scale_mode that were saved"),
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
        linear(qk.quantize(weight.requires_grad_(), "e4m3")).sum().backward()
