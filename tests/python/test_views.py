"""A view gives the result of its values, whatever its layout and flags."""

import pytest
import quantkernels as qk
import torch
import torch_reference as reference
from torch_reference import TOKEN_BLOCK, assert_identical, relative_error


def at_odd_offset(x):
    return x.new_empty(x.numel() + 1)[1:].view(x.shape).copy_(x)


def with_gaps(x):
    return x.new_empty((*x.shape, 2))[..., 0].copy_(x)


def at_odd_address(x):
    if not x.is_cpu:
        pytest.skip("PyTorch makes no such tensor on a GPU")
    memory = bytearray(1) + reference.bytes_of(x).numpy().tobytes()
    return torch.frombuffer(memory, dtype=x.dtype, offset=1).view(x.shape)


LAYOUTS = {
    "odd offset": at_odd_offset,
    "odd address": at_odd_address,
    "gaps": with_gaps,
    "heads first": lambda x: x.transpose(1, 2).contiguous().transpose(1, 2),
    "last axis outermost": lambda x: x.movedim(-1, 0).contiguous().movedim(0, -1),
    "parameter": lambda x: torch.nn.Parameter(x, requires_grad=False),
}
VIEWS = {**LAYOUTS, "negative bit": lambda x: torch._neg_view(-x)}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_real_inputs(device, view):
    x = torch.randn(2, 130, 3, 64, device=device).bfloat16()
    want = reference.quantize(x, "e4m3", TOKEN_BLOCK)
    assert_identical(qk.quantize(view(x), "e4m3", block=TOKEN_BLOCK), want)
    scale = view(want.scales.to(device))
    assert_identical(qk.quantize(x, "e4m3", block=TOKEN_BLOCK, scale=scale).values, want.values)
    assert_identical(qk.quant_max(view(x), 4, "int8")[0], reference.cast(x.float() * 4, "int8"))
    gated = [qk.quantize(x, "e4m3", activation="silu", up=up) for up in (view(x), x)]
    assert_identical(*gated)
    out = qk.attention(view(x), view(x), view(x), out_dtype=torch.float32)
    assert relative_error(out, reference.attention(x, x, x)[0]) < 3e-3


@pytest.mark.parametrize("view", LAYOUTS.values(), ids=LAYOUTS)
def test_quantized_inputs(device, view):
    x = qk.quantize(torch.randn(2, 130, 3, 64, device=device), "e4m3", block=TOKEN_BLOCK)
    viewed = qk.Quantized(view(x.values.view(torch.uint8)), view(x.scales), x.block, x.dtype)
    assert_identical(qk.dequantize(viewed), reference.real(x).float())
    out = qk.attention(viewed, viewed, viewed, out_dtype=torch.float32)
    assert relative_error(out, reference.attention(x, x, x)[0]) < 4e-2


def test_negative_bit_of_a_conjugate(device):
    z = torch.tensor([1 + 2j, 3 - 4j], device=device)
    assert qk.dequantize(qk.quantize(z.conj().imag, "e4m3", scale=1)).tolist() == [-2, 4]


def test_negative_bit_on_codes(device):
    codes = torch._neg_view(torch.tensor([1, -2], dtype=torch.int8, device=device))
    assert qk.dequantize(codes).tolist() == [-1, 2]


def test_zeros_without_memory(device):
    x = torch._efficientzerotensor((2, 3), device=device)
    assert qk.dequantize(qk.quantize(x, "e4m3")).tolist() == [[0] * 3] * 2


def test_expanded_inputs(device):
    x = torch.randn(1, 20, 1, 1, device=device).bfloat16().expand(2, 20, 3, 64) / 4
    x = x[:1, :, :1, :1].expand_as(x)
    assert_identical(qk.quantize(x, "e4m3", block=0), reference.quantize(x, "e4m3", (1, 1, 1, 0)))
    out = qk.attention(x, x, x, out_dtype=torch.float32)
    assert relative_error(out, reference.attention(x, x, x)[0]) < 3e-3


def test_strided_sequence_starts(device):
    x = torch.randn(9, 4, device=device)
    starts = torch.tensor([0, 2, 9], dtype=torch.int32, device=device)
    got, want = (
        qk.quantize(x, "e4m3", block=(4, 0), cu_seqlens=s) for s in (with_gaps(starts), starts)
    )
    assert_identical((got, qk.dequantize(got)), (want, qk.dequantize(want)))


def test_views_that_the_library_takes_are_not_copied():
    q, k, v = torch.randn(1, 3, 2, 40, 64).transpose(2, 3).unbind(1)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        qk.attention(q, k, v)
        qk.quantize(q.mT, "e4m3")
    names = {event.name for event in profile.events()}
    assert {"quantkernels::attention", "quantkernels::quantize"} <= names
    assert not {"aten::clone", "aten::copy_"} & names
