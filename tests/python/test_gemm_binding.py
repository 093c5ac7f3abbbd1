import itertools
import math

import pytest
import quantkernels as qk
import torch
from torch_reference import assert_identical, cast, quantize, real, relative_error


def scaled(name, block=None, scale_type=torch.float32):
    def make(x):
        operand = qk.quantize(x, name, block=block)
        return qk.Quantized(operand.values, operand.scales.to(scale_type), operand.block)

    return make


BF16 = torch.bfloat16
# How to make each operand, the default output type, and the error bound.
MODES = {
    "fp32": (torch.Tensor.float, torch.Tensor.float, torch.float32, 1e-5),
    "fp16": (torch.Tensor.half, torch.Tensor.half, torch.float16, 1e-4),
    "bf16 by e4m3": (torch.Tensor.bfloat16, scaled("e4m3", (128, 128)), BF16, 1e-3),
    "no scales": (
        lambda x: x.to(torch.float8_e5m2),
        lambda x: x.to(torch.float8_e4m3fn),
        BF16,
        1e-3,
    ),
    "pertensor": (scaled("e4m3"), scaled("e4m3"), BF16, 1e-3),
    "rowwise": (scaled("int8", 0), scaled("int8", 0), BF16, 1e-5),
    "blockscale": (scaled("e4m3", 128), scaled("e4m3", (128, 128)), BF16, 1e-3),
    "groupwise": (scaled("e5m2", 128), scaled("e4m3", 128), BF16, 1e-3),
    "small blocks": (scaled("int8", 32), scaled("int8", (64, 64)), BF16, 1e-5),
    "16-bit scales": (scaled("int8", 0, torch.float16), scaled("int8", 128, BF16), BF16, 1e-5),
}


def whole_numbers(*shape, device="cpu"):
    """Their sums are exact in any order."""
    return torch.randint(-3, 4, shape, device=device).float()


def indices(*values, device="cpu"):
    return torch.tensor(values, dtype=torch.int32, device=device)


@pytest.mark.parametrize("mode", MODES)
def test_types_and_scales(device, mode):
    make_a, make_b, default_type, bound = MODES[mode]
    a, b = make_a(torch.randn(33, 272, device=device)), make_b(torch.randn(130, 272, device=device))
    bias = torch.randn(130, device=device)
    out = qk.gemm(a, b, bias=bias, out_dtype="FP32")
    assert out.dtype == torch.float32 and out.device == device
    assert relative_error(out, real(a) @ real(b).T + real(bias)) < bound
    assert_identical(qk.gemm(a, b, bias=bias), out.to(default_type))


@pytest.mark.parametrize("width", [192, 96])
@pytest.mark.parametrize("axis", [0, 1], ids=["along N", "along K"])
def test_a_shard_that_starts_inside_a_block_of_scales(device, axis, width):
    sizes = torch.logspace(-1, 0, 384, device=device)
    weight = torch.randn(384, 384, device=device) * sizes * sizes[:, None]
    whole = qk.quantize(weight, "e4m3", block=(128, 128))
    block = [128, 128]
    block[axis] = step = math.gcd(width, 128)
    scales = whole.scales.repeat_interleave(128 // step, axis)
    scales = scales.narrow(axis, width // step, width // step)
    shard = qk.Quantized(whole.values.narrow(axis, width, width), scales, block)
    x = qk.quantize(torch.randn(9, shard.shape[1], device=device), "e4m3", block=(1, 128))
    want = real(x) @ real(whole).narrow(axis, width, width).T
    assert relative_error(qk.gemm(x, shard, out_dtype="fp32"), want) < 1e-3


def clamped_swiglu(gate, up):
    gate = gate.clamp(max=7)
    return (up.clamp(-7, 7) + 1) * gate * torch.sigmoid(1.702 * gate)


GATED = {
    "silu": lambda gate, up: torch.nn.functional.silu(gate) * up,
    "gelu": lambda gate, up: torch.nn.functional.gelu(gate) * up,
    "gelu_tanh": lambda gate, up: torch.nn.functional.gelu(gate, approximate="tanh") * up,
    "clamped_swiglu": clamped_swiglu,
}


@pytest.mark.parametrize("activation", GATED)
def test_activations_and_gates(device, poisoned, activation):
    a, b = torch.randn(33, 16, device=device), torch.randn(140, 16, device=device)
    bias = torch.randn(140, device=device)
    linear = real(a) @ real(b).T + real(bias)
    halves = {"first": linear.chunk(2, 1), "interleaved": (linear[:, ::2], linear[:, 1::2])}
    if activation != "clamped_swiglu":
        halves[None] = linear, 1
    for gate, parts in halves.items():
        out = qk.gemm(a, b, bias=bias, activation=activation, gate=gate)
        assert relative_error(out, GATED[activation](*parts)) < 1e-5


@pytest.mark.parametrize("name", ["e4m3", "int8"])
def test_a_quantised_mlp_is_two_gemms(device, poisoned, name):
    x = qk.quantize(torch.randn(37, 256, device=device), name, block=(1, 128))
    gate_up = qk.quantize(torch.randn(2 * 320, 256, device=device), name, block=(128, 128))
    down = qk.quantize(torch.randn(64, 320, device=device), name, block=(128, 128))
    options = {"activation": "silu", "gate": "first"}
    hidden = qk.gemm(x, gate_up, out_dtype=name, out_block=(1, 128), **options)
    want = quantize(qk.gemm(x, gate_up, out_dtype="fp32", **options), name, (1, 128))
    assert (hidden.dtype, hidden.block, hidden.scales.stride()) == (name, (1, 128), (1, 37))
    assert_identical((hidden.values.cpu(), hidden.scales.cpu()), (want.values, want.scales))
    exact = GATED["silu"](*(real(x) @ real(gate_up).T).chunk(2, 1)) @ real(down).T
    assert relative_error(qk.gemm(hidden, down, out_dtype="fp32"), exact) < 4e-2


def test_an_8_bit_output_with_given_scales_or_none(device, poisoned):
    a, b = whole_numbers(2, 5, 32, device=device)
    assert_identical(qk.gemm(a, b, out_dtype="e4m3"), cast(a @ b.T, "e4m3"))
    out = torch.empty(5, 5, dtype=torch.int8, device=device)
    assert qk.gemm(a, b, out=out, out_scale=0.125).values is out
    assert_identical(out, cast(a @ b.T * 8, "int8"))
    scales = 2.0 ** torch.arange(5.0, device=device)[:, None]
    per_row = qk.gemm(a, b, out_dtype="e5m2", out_block=(1, 0), out_scale=scales)
    assert per_row.scales is scales and per_row.block == (1, 0)
    assert_identical(per_row.values, cast(a @ b.T / scales, "e5m2"))


def test_int32_and_fp64(device):
    a, b = torch.randint(-128, 128, (2, 40, 300), dtype=torch.int8, device=device)
    assert_identical(qk.gemm(a, b, out_dtype="int32"), (real(a) @ real(b).T).int())
    a, b = torch.randn(2, 40, 300, dtype=torch.float64, device=device)
    assert relative_error(qk.gemm(a, b), real(a) @ real(b).T) < 1e-13


def test_out_is_overwritten_or_added_to_in_place(device):
    a, b = whole_numbers(2, 5, 32, device=device)
    wide = torch.full((5, 8), 7.0, device=device)
    out = wide[:, 1:6]
    assert qk.gemm(a.bfloat16(), b.bfloat16(), out=out) is out
    qk.gemm(a, b, out=out, accumulate=True)
    assert_identical(wide, torch.nn.functional.pad(2 * a @ b.T, (1, 2), value=7))


def test_rows_in_no_group_are_zero_or_kept(device, poisoned):
    a, b = whole_numbers(9, 32, device=device), whole_numbers(3, 6, 32, device=device)
    offsets = indices(1, 4, 4, 7, device=device)
    want = torch.zeros(9, 6, device=device)
    want[1:4], want[4:7] = a[1:4] @ b[0].T, a[4:7] @ b[2].T
    assert torch.equal(qk.gemm(a, b, group_offsets=offsets), want)
    assert torch.equal(qk.gemm(a, b, group_offsets=offsets.long()), want)
    want[0] = want[7:] = 5
    assert torch.equal(qk.gemm(a, b, group_offsets=offsets, out=torch.full_like(want, 5)), want)


def test_groups_along_k_give_the_experts_weight_gradient(device, poisoned):
    gradient = torch.randint(-3, 4, (70, 24), device=device).bfloat16()
    x = torch.randint(-3, 4, (70, 40), device=device).bfloat16()
    offsets = [2, 2, 35, 69]
    want = [gradient[i:j].double().mT @ x[i:j].double() for i, j in itertools.pairwise(offsets)]
    got = qk.gemm(
        gradient.mT, x.mT, k_offsets=torch.tensor(offsets, device=device), out_dtype="fp32"
    )
    assert torch.equal(got.double(), torch.stack(want))


def test_batches_and_row_counts(device, poisoned):
    a, b = whole_numbers(2, 3, 6, 32, device=device)
    assert torch.equal(qk.gemm(a, b[0]), a @ b[0].T)
    want = a @ b.mT
    assert torch.equal(qk.gemm(a, b), want)
    want[0, 2:] = want[1] = 0
    counts = indices(2, 0, 6, device=device)
    assert torch.equal(qk.gemm(a, b, row_counts=counts), want)
    assert torch.equal(qk.gemm(a, b, row_counts=counts.long()), want)


@pytest.mark.parametrize("dtype", [torch.float32, torch.int8])
def test_any_strides(device, dtype):
    x = whole_numbers(48, 48, device=device).to(dtype)
    for view in (
        x.T,
        x[::2, ::2],
        x[1:, 1:],
        x[:1].expand(5, 48),
        x[:, :1].expand(48, 5),
        x[:, :0],
    ):
        want = (real(view) @ real(view).T).float()
        assert torch.equal(qk.gemm(view, view, out_dtype="fp32").cpu(), want)


def test_batch_invariant_rows(device):
    a, b = torch.randn(2, 200, 4096, device=device).to(torch.float8_e4m3fn)
    options = {"batch_invariant": True, "out_dtype": "fp32"}
    assert_identical(qk.gemm(a[7:8], b, **options), qk.gemm(a, b, **options)[7:8])


def test_a_gradient_is_refused():
    out = qk.gemm(torch.ones(2, 3), torch.ones(4, 3), bias=torch.ones(4, requires_grad=True))
    with pytest.raises(NotImplementedError, match="gemm has no backward"):
        out.sum().backward()


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"a": torch.ones(8)}, ValueError, r"a has shape \[8\]"),
        ({"b": torch.ones(8, 4)}, ValueError, "K = 8.*K = 4"),
        ({"b": torch.ones(4, 8).half()}, NotImplementedError, "a is fp32 and b is fp16"),
        ({"bias": 1.0}, ValueError, "bias is of type float"),
        ({"accumulate": True}, ValueError, "out is missing"),
        ({"out": torch.ones(2, 4), "out_dtype": "bf16"}, ValueError, "out is torch.float32"),
        ({"out": torch.ones(4, 2)}, ValueError, r"out has shape \[4, 2\]"),
        ({"out_dtype": "hif8"}, ValueError, "out_dtype is 'hif8'.*int32"),
        ({"activation": "relu"}, ValueError, "activation is 'relu'.*silu"),
        ({"activation": "silu", "gate": True}, ValueError, "gate is True"),
        ({"activation": "silu", "gate": "first", "b": torch.ones(5, 8)}, ValueError, "an odd N"),
        ({"out_scale": 2.0}, ValueError, "out_scale is given, but the output is torch.float32"),
        ({"out_dtype": "int8"}, ValueError, "int8 with no scale"),
        ({"out_dtype": "e4m3", "out_block": (1, 0)}, NotImplementedError, "blocks of 1 x 128"),
        ({"out_dtype": "e4m3", "out_block": "row"}, ValueError, "out_block is 'row'"),
        ({"allow_tf32": "yes"}, ValueError, "allow_tf32 is 'yes'"),
        ({"b": torch.ones(1, 4, 8), "group_offsets": indices(0, 3)}, ValueError, "group_offsets"),
    ],
)
def test_bad_arguments_are_named(options, error, message):
    with pytest.raises(error, match=message):
        qk.gemm(**{"a": torch.ones(2, 8), "b": torch.ones(4, 8), **options})


def test_out_is_refused_when_it_could_not_carry_a_gradient():
    a, b, out = torch.ones(2, 3), torch.ones(4, 3, requires_grad=True), torch.zeros(2, 4)
    with pytest.raises(ValueError, match="requires grad"):
        qk.gemm(a, b, out=out)
    assert (out == 0).all()
    with torch.no_grad():
        assert qk.gemm(a, b, out=out) is out and (out == 3).all()
