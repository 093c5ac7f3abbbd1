"""The Hadamard rotation of quantize and the norms."""

import io
import math

import pytest
import quantkernels as qk
import torch
from torch.nn.functional import layer_norm, rms_norm, silu
from torch_reference import assert_identical, real

pytestmark = pytest.mark.usefixtures("poisoned")
ORDERS = [32, 64, 128]


def rotated(x, order):
    """In float64, by the matrix that the manual gives."""
    signs = [
        [(-1) ** ((i & j).bit_count() + (j & j // 2).bit_count()) for i in range(order)]
        for j in range(order)
    ]
    matrix = torch.tensor(signs, dtype=torch.float64, device=x.device) / math.sqrt(order)
    return (x.double().unflatten(-1, (-1, order)) @ matrix).flatten(-2)


def assert_rounds_to_int8(q, want, block):
    """Each scale is its block's, and each code is the nearest."""
    rows, columns = (size or whole for size, whole in zip(block, want.shape, strict=True))
    blocks = want.unflatten(1, (-1, columns)).unflatten(0, (-1, rows))
    scales = blocks.abs().amax((1, 3), keepdim=True) / 127
    torch.testing.assert_close(q.scales.double().flatten(), scales.flatten(), rtol=1e-5, atol=0)
    assert (q.values.view(blocks.shape) - blocks / scales).abs().max() < 0.501


def relative_error(got, want):
    return float((got.double() - want).norm() / want.norm())


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("block", [(0, 0), (1, 0), (1, 128), (128, 128), (0, 1)])
def test_quantize_rotates_before_any_scales(device, order, block):
    x = torch.randn(256, 384, device=device).bfloat16()
    q = qk.quantize(x, "int8", block=block, hadamard=order)
    assert q.hadamard == order
    assert_rounds_to_int8(q, rotated(x, order), block)
    assert_identical(qk.quantize(x, "int8", block=block, scale=q.scales, hadamard=order), q)
    assert_identical(qk.dequantize(q), real(q).float())


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("block", [(1, 0), (1, 128), (128, 128), (0, 0), (3, 40)])
def test_a_gpu_gives_the_bits_of_the_cpu(gpu, order, dtype, block):
    gate, up = torch.randn(2, 1024, 768).to(dtype)
    for name in "int8", "e4m3":
        options = {"block": block, "hadamard": order}
        want = qk.quantize(gate, name, **options)
        assert_identical(qk.quantize(gate.to(gpu), name, **options).to("cpu"), want)
        want = qk.quantize(gate, name, activation="silu", up=up, **options)
        got = qk.quantize(gate.to(gpu), name, activation="silu", up=up.to(gpu), **options)
        assert_identical(got.to("cpu"), want)


def test_the_rotation_follows_the_gate(device):
    gate, up = torch.randn(9, 512, device=device).half().chunk(2, dim=1)
    q = qk.quantize(gate, "int8", block=0, activation="silu", up=up, hadamard=64)
    assert_rounds_to_int8(q, rotated(silu(gate.double()) * up, 64), (1, 0))


def test_it_is_the_rotation_of_quantize_heads(device):
    x = torch.randn(1, 5, 2, 64, device=device).bfloat16()
    heads = qk.quantize_heads(x, "int8", block=(1, 1, 1, 0), hadamard=True)
    assert relative_error(real(qk.quantize(x, "int8", block=0, hadamard=64)), real(heads)) < 1e-3


def test_the_transposed_copy_is_that_of_the_rotated_values(device):
    x = torch.randn(128, 256, device=device).bfloat16()
    rows, columns = qk.quantize_with_transpose(x, "int8", block=128, hadamard=32)
    assert (rows.hadamard, columns.hadamard) == (32, None)
    assert_rounds_to_int8(rows, rotated(x, 32), (1, 128))
    assert_rounds_to_int8(columns, rotated(x, 32).T, (1, 128))


@pytest.mark.parametrize("order", ORDERS)
def test_rotations_cancel_in_a_gemm_and_spread_outlier_channels(device, order):
    x, weight = torch.randn(64, 1024, device=device), torch.randn(96, 1024, device=device)
    x[:, [3, 400, 777]] *= 40
    want = x.double() @ weight.double().T

    def error(name, hadamard):
        a, b = (qk.quantize(one, name, block=0, hadamard=hadamard) for one in (x, weight))
        return relative_error(qk.gemm(a, b, out_dtype=torch.float32), want)

    assert error("int8", order) < 0.02
    assert error("int8", order) < error("int8", None) / 2
    assert error("int8", order) < error("e4m3", None) / 2


def test_gemm_refuses_operands_that_were_rotated_differently():
    x = torch.randn(4, 128).bfloat16()
    plain, by_32, by_64 = (qk.quantize(x, "int8", block=0, hadamard=n) for n in (None, 32, 64))
    for a, b in (by_32, by_64), (plain, by_32), (by_32, plain), (x, by_32):
        with pytest.raises(ValueError, match=r"gemm: a has hadamard=.*, but b has hadamard="):
            qk.gemm(a, b)
    rebuilt = qk.Quantized(by_32.values, by_32.scales, by_32.block, hadamard=32)
    assert_identical(qk.gemm(by_32, rebuilt), qk.gemm(by_32, by_32))
    with pytest.raises(ValueError, match="a has hadamard=32"):
        qk.nn.Linear(x, dtype="int8")(qk.quantize(x[None], "int8", block=0, hadamard=32))


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("block", [(0, 0), (1, 0), (1, 128)])
def test_a_norm_rotates_its_result_alone(device, order, block):
    x, residual = torch.randn(2, 6, 768, device=device).bfloat16()
    weight, bias = torch.randn(2, 768, device=device)
    z = x.double() + residual
    amax = torch.empty((), device=device)
    options = {"quantize_to": "int8", "block": block, "hadamard": order, "amax_out": amax}
    for norm, vectors, y in (
        (qk.rms_norm, [weight], rms_norm(z, [768], weight.double(), 1e-6)),
        (qk.layer_norm, [weight, bias], layer_norm(z, [768], weight.double(), bias.double())),
    ):
        q, total, *statistics = norm(
            x, *vectors, residual=residual, return_statistics=True, **options
        )
        assert q.hadamard == order
        assert_rounds_to_int8(q, rotated(y, order), block)
        assert float(amax) == pytest.approx(float(rotated(y, order).abs().max()), rel=1e-5)
        assert_identical(total, x + residual)
        _, _, *plain = norm(x, *vectors, residual=residual, return_statistics=True)
        torch.testing.assert_close(statistics, plain)


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("is_compiled", [False, True])
def test_a_norms_gradient_goes_back_through_the_rotation(device, order, is_compiled):
    x = torch.randn(2, 3, 256, device=device, requires_grad=True)
    weight = torch.randn(256, device=device, requires_grad=True)
    dy = torch.randn_like(x)

    def ours(x, weight):
        return qk.dequantize(qk.rms_norm(x, weight, quantize_to="e4m3", block=0, hadamard=order))

    if is_compiled:
        torch.compiler.reset()
        ours = torch.compile(ours, fullgraph=True, backend="aot_eager")
    got = torch.autograd.grad(ours(x, weight), (x, weight), dy)
    exact = rotated(rms_norm(x.double(), [256], weight.double(), 1e-6), order)
    for one, want in zip(got, torch.autograd.grad(exact, (x, weight), dy.double()), strict=True):
        assert relative_error(one, want.double()) < 1e-5


def test_an_operand_keeps_its_rotation():
    x = torch.randn(4, 128)
    q = qk.quantize(x, "int8", block=0, hadamard=64)
    file = io.BytesIO()
    torch.save(q, file)
    file.seek(0)
    assert torch.load(file, weights_only=True).hadamard == q.to("cpu").hadamard == 64
    assert "hadamard=64" in repr(q)

    class Rotates(torch.nn.Module):
        def forward(self, x):
            return qk.quantize(x, "int8", block=0, hadamard=64)

    exported = torch.export.export(Rotates(), (x,)).module()(x)
    assert exported.hadamard == 64
    assert_identical(exported, q)


def test_an_operand_that_was_saved_without_the_attribute_has_no_rotation():
    q = qk.quantize(torch.randn(4, 128), "int8", block=0)
    del q.__dict__["hadamard"]
    file = io.BytesIO()
    torch.save(q, file)
    file.seek(0)
    loaded = torch.load(file, weights_only=True)
    assert loaded.hadamard is None
    assert_identical(qk.gemm(loaded, loaded), qk.gemm(q, q))


def test_refusals():
    x = torch.randn(4, 96)
    for order in True, 16, 96, -32:
        with pytest.raises(ValueError, match="use 32, 64 or 128"):
            qk.quantize(x, "int8", hadamard=order)
    with pytest.raises(ValueError, match=r"hadamard is 64, but .* \[4, 96\]"):
        qk.quantize(x, "int8", hadamard=64)
    with pytest.raises(ValueError, match="hadamard is set, but quantize_to is not"):
        qk.rms_norm(x, hadamard=32)
    with pytest.raises(ValueError, match="Quantized: hadamard is 48"):
        qk.Quantized(x.to(torch.int8), torch.ones(1, 1), None, hadamard=48)


def test_quantize_lists_only_its_own_activations():
    with pytest.raises(ValueError, match=r"'relu'; use one of silu, gelu, gelu_tanh$"):
        qk.quantize(torch.randn(4, 96), "int8", activation="relu")
