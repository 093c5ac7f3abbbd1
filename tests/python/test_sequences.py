"""A varlen operand is read with the cu_seqlens that it was quantised with, or not at all."""

import contextlib
import io

import pytest
import quantkernels as qk
import torch
import torch_reference as reference
from torch_reference import assert_identical, relative_error

OURS, OTHER, BLOCK = [0, 100, 500, 600], [0, 200, 400, 600], (128, 1, 0)

every_mode = pytest.mark.parametrize("mode", [contextlib.nullcontext, torch.inference_mode])


def operand(starts, cast=qk.quantize):
    """Its scales differ from block to block."""
    x = torch.randn(600, 1, 64) * torch.logspace(-1, 0, 600)[:, None, None]
    return cast(x.to(starts.device), "e4m3", block=BLOCK, cu_seqlens=starts)


def assert_refused(device, message, call):
    if device.type == "cpu":
        with pytest.raises(ValueError, match=message):
            call()
    else:
        assert call()[100:500].isnan().all()


@every_mode
@pytest.mark.parametrize("odd", ["v", "cu_seqlens_q", "cu_seqlens_k"])
def test_other_starts_are_refused(device, odd, mode):
    with mode():
        ours, other = (torch.tensor(starts, device=device) for starts in (OURS, OTHER))
        arguments = {name: operand(ours) for name in "qkv"}
        arguments[odd] = operand(other) if odd == "v" else other
        assert_refused(device, "cu_seqlens differs from", lambda: qk.attention(**arguments))


def test_another_number_of_sequences_is_refused(device):
    q, v = (operand(torch.tensor(starts, device=device)) for starts in (OURS, [0, 600]))
    with pytest.raises(ValueError, match=r"v\.cu_seqlens differs from k\.cu_seqlens"):
        qk.attention(q, q, v)


@every_mode
@pytest.mark.parametrize("cast", [qk.quantize, qk.quantize_heads])
def test_the_caller_may_refill_its_tensor(device, cast, mode):
    with mode():
        starts = torch.tensor(OURS, device=device)
        q = operand(starts, cast)
        want = qk.dequantize(q), qk.attention(q, q, q)
        starts.copy_(torch.tensor(OTHER))
        assert_identical((qk.dequantize(q), qk.attention(q, q, q)), want)
        assert_refused(device, "v.cu_seqlens", lambda: qk.attention(q, q, operand(starts, cast)))
        assert_refused(device, "k.cu_seq", lambda: qk.attention(q, q, q, cu_seqlens_k=starts))


def test_a_graph_compares_the_starts_at_each_replay(gpu):
    starts = torch.tensor(OURS, device=gpu)
    q, graph = operand(starts), torch.cuda.CUDAGraph()
    want = qk.attention(q, q, q)
    with torch.cuda.graph(graph):
        out = qk.attention(q, q, q, cu_seqlens_k=starts)
    graph.replay()
    assert_identical(out, want)
    starts.copy_(torch.tensor(OTHER))
    graph.replay()
    assert out.isnan().all()


def test_equal_copies_work(device):
    starts = torch.tensor(OURS, device=device)
    q, k, v = (operand(copy) for copy in (starts, starts.int(), starts.clone()))
    file = io.BytesIO()
    torch.save(v, file)
    file.seek(0)
    got = qk.attention(q, k, torch.load(file), cu_seqlens_q=starts.int(), cu_seqlens_k=starts + 0)
    want, _ = reference.attention(*(qk.dequantize(x)[None, 100:500] for x in (q, k, v)))
    assert relative_error(got[None, 100:500], want) < 4e-2


def test_v_alone_may_bring_the_starts(device):
    starts = torch.tensor(OURS, device=device)
    v = operand(starts)
    got = qk.attention(v, v.values, v)
    assert_identical(got, qk.attention(v, v.values, v, cu_seqlens_k=starts))


def test_plain_blocks_serve_a_lone_sequence_only_if_it_starts_with_one(device):
    x = torch.randn(600, 1, 64, device=device)
    plain = qk.quantize(x, "e4m3", block=BLOCK)

    def attend(q, start):
        starts = torch.tensor([start, 600], device=device)
        return qk.attention(q, q, q, cu_seqlens_q=starts, cu_seqlens_k=starts)

    starts = torch.tensor([128, 600], device=device)
    varlen = qk.quantize(x, "e4m3", block=BLOCK, cu_seqlens=starts)
    assert_identical(attend(plain, 128), attend(varlen, 128))
    assert_refused(device, "starts inside one of q's blocks", lambda: attend(plain, 100))


def test_compiled_code_gives_nan_for_other_starts(device):
    ours, other = (torch.tensor(starts, device=device) for starts in (OURS, OTHER))
    q, attend = operand(ours), torch.compile(lambda *qkv: qk.attention(*qkv), fullgraph=True)
    k, v = operand(ours), operand(ours)
    assert_identical(attend(q, k, v), qk.attention(q, k, v))
    assert attend(q, k, operand(other)).isnan().all()


def test_a_gpu_compares_without_waiting_and_only_where_it_must(gpu, monkeypatch):
    starts = torch.tensor(OURS, device=gpu)
    q, k, v = (operand(starts) for _ in "qkv")
    copy, comparisons, where = starts.clone(), [], torch.where
    monkeypatch.setattr(torch, "where", lambda *args: comparisons.append(args) or where(*args))
    torch.cuda.set_sync_debug_mode("error")
    try:
        want = qk.attention(q, k, v, cu_seqlens_q=starts, cu_seqlens_k=starts)
        assert not comparisons
        got = qk.attention(q, k, v, cu_seqlens_q=copy, cu_seqlens_k=copy)
        assert comparisons
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert_identical(got, want)
