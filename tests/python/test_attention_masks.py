"""Chunks, left padding, unused queries and boolean masks give what a dense bias does."""

import math

import pytest
import quantkernels as qk
import torch
import torch_reference as reference
from torch_reference import relative_error

QUERIES, KEYS = 40, 90


def operands(device, size=64):
    shapes = [(QUERIES, 4), (KEYS, 2), (KEYS, 2)]
    return [torch.randn(2, *shape, size, device=device).bfloat16() for shape in shapes]


def attend(*operands, compiled, **options):
    torch.compiler.reset()
    call = (
        torch.compile(qk.attention, fullgraph=True, backend="aot_eager")
        if compiled
        else qk.attention
    )
    return call(*operands, out_dtype="fp32", **options)


def masked_reference(q, k, v, visible):
    return reference.attention(q, k, v, bias=torch.where(visible, 0.0, -math.inf))[0]


@pytest.mark.parametrize("compiled", [False, True])
def test_a_boolean_mask(device, compiled):
    q, k, v = operands(device)
    visible = torch.rand(2, 1, QUERIES, KEYS, device=device) < 0.5
    got = attend(q, k, v, bias=visible, compiled=compiled)
    assert relative_error(got, masked_reference(q, k, v, visible)) < 3e-3


@pytest.mark.parametrize("compiled", [False, True])
def test_chunks_count_from_the_end_of_the_padding(device, compiled):
    q, k, v = operands(device)
    padding = torch.tensor([7, 30], device=device)
    keys = torch.arange(KEYS, device=device) - padding[:, None, None, None]
    rows = keys[..., -QUERIES:].mT
    want = masked_reference(q, k, v, (keys <= rows) & (keys // 16 == rows // 16))
    k[1, :30] = v[1, :30] = math.nan
    got = attend(q, k, v, causal=True, chunk_size=16, left_padding=padding, compiled=compiled)
    assert relative_error(got, want) < 3e-3


@pytest.mark.parametrize("compiled", [False, True])
def test_unused_queries_are_zero(device, compiled):
    q, k, v = operands(device)
    lengths = torch.tensor([3, QUERIES], device=device)
    out, lse = attend(q, k, v, causal=True, q_lengths=lengths, return_lse=True, compiled=compiled)
    want, _ = reference.attention(q[:1, :3], k[:1], v[:1], KEYS - 3)
    assert relative_error(out[:1, :3], want) < 3e-3
    assert not out[0, 3:].any() and lse[0, :, 3:].isneginf().all()


def test_head_size_512(device):
    q, k, v = operands(device, 512)
    got = qk.attention(q, k, v, out_dtype="fp32")
    assert relative_error(got, reference.attention(q, k, v)[0]) < 3e-3


@pytest.mark.parametrize("value_type", ["e4m3", "int8"])
def test_int8_queries_and_keys_over_8_bit_values(device, value_type):
    q, k, v = (
        qk.quantize(x, dtype, block=(1, 1, 1, 0))
        for x, dtype in zip(operands(device), ["int8", "int8", value_type], strict=True)
    )
    got = qk.attention(q, k, v, out_dtype="fp32")
    assert relative_error(got, reference.attention(q, k, v)[0]) < 3e-3
