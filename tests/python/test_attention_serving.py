"""Attention's keywords for varlen batches, caches and logits reach the library."""

import math
import subprocess
import sys

import pytest
import quantkernels as qk
import torch
import torch_reference as reference
from torch_reference import TOKEN_BLOCK, assert_identical, relative_error

QUERIES, KEYS = [40, 0, 3], [150, 7, 61]
PAGE = 16


def starts(lengths, device, dtype=torch.int32):
    return torch.tensor([0, *lengths], device=device).cumsum(0).to(dtype)


def randn(*shape, device):
    return torch.randn(shape, device=device).bfloat16()


def dense(device):
    return [
        randn(2, tokens, heads, 64, device=device) for tokens, heads in [(70, 4), (90, 2), (90, 2)]
    ]


def assert_close(got, want, bound):
    assert relative_error(got[0], want[0]) < bound
    torch.testing.assert_close(got[1].cpu().double(), want[1], rtol=0, atol=3e-2)


def packed_reference(q, keys, values):
    """`keys` and `values` hold one tensor for each sequence."""
    parts = [
        reference.attention(rows[None], k[None], v[None], len(k) - len(rows))
        for rows, k, v in zip(q.split(QUERIES), keys, values, strict=True)
    ]
    return torch.cat([out[0] for out, _ in parts]), torch.cat([lse[0] for _, lse in parts], 1)


def real(operand):
    return qk.dequantize(operand) if isinstance(operand, qk.Quantized) else operand


LOGITS = {
    "window": lambda _: (20, 5),
    "softcap": lambda _: 1.5,
    "bias": lambda device: randn(4, 90, 70, device=device).mT,
    "alibi_slopes": lambda device: torch.rand(4, device=device) / 4,
    "sinks": lambda device: torch.randn(4, device=device) + 4,
    "k_mean": lambda device: torch.randn(2, 1, 2, 64, device=device),
}


@pytest.mark.parametrize("names", [*([name] for name in LOGITS), [*LOGITS]], ids="+".join)
def test_logit_options(device, names):
    options = {name: LOGITS[name](device) for name in names}
    q, k, v = dense(device)
    got = qk.attention(q, k, v, out_dtype="fp32", return_lse=True, **options)
    assert_close(got, reference.attention(q, k, v, **options), 3e-3)


PACKINGS = {
    "bf16": lambda x, _: x,
    "per sequence": lambda x, cu: qk.quantize(x, "e4m3", block=(0, 1, 0), cu_seqlens=cu),
    "blocks": lambda x, cu: qk.quantize(x, "e4m3", block=(128, 1, 0), cu_seqlens=cu),
    "tokens": lambda x, cu: qk.quantize(x, "e4m3", block=(1, 1, 0), cu_seqlens=cu),
    "tokens without gaps": lambda x, _: qk.quantize(x, "e4m3", block=(1, 1, 0)),
}


@pytest.mark.parametrize("packing", PACKINGS)
def test_packed_batch(device, packing):
    cu_q, cu_k = starts(QUERIES, device), starts(KEYS, device)
    q = PACKINGS[packing](randn(sum(QUERIES), 4, 64, device=device), cu_q)
    k, v = (PACKINGS[packing](randn(sum(KEYS), 2, 64, device=device), cu_k) for _ in "kv")
    options = {"causal": True, "out_dtype": "fp32", "return_lse": True}
    options |= {"max_seqlen_q": max(QUERIES), "max_seqlen_k": max(KEYS)}
    got = qk.attention(q, k, v, cu_seqlens_q=cu_q.long(), cu_seqlens_k=cu_k.long(), **options)
    want = packed_reference(real(q), real(k).split(KEYS), real(v).split(KEYS))
    assert_close(got, want, 3e-3 if packing == "bf16" else 4e-2)
    if getattr(q, "cu_seqlens", None) is not None:
        assert_identical(qk.attention(q, k, v, **options), got)


def paged(device, size=64):
    """The arguments that say where the sequences lie, and a cache for them."""
    table = torch.randperm(30, device=device).view(3, 10)
    lengths = torch.tensor(KEYS, device=device, dtype=torch.int32)
    where = {"cu_seqlens_q": starts(QUERIES, device), "kv_lengths": lengths, "page_table": table}
    return where, randn(30, PAGE, 2, size, device=device)


def gathered(cache, where):
    rows = real(cache)[where["page_table"]].flatten(1, 2)
    return [keys[:length] for keys, length in zip(rows, where["kv_lengths"].tolist(), strict=True)]


@pytest.mark.parametrize("block", [None, (0, 0, 1, 0), (1, 0, 1, 0), (1, 1, 1, 0)], ids=str)
@pytest.mark.parametrize("dtype", ["e4m3", "int8"])
def test_paged_cache_under_16_bit_queries(device, dtype, block):
    where, cache = paged(device)
    q = randn(sum(QUERIES), 4, 64, device=device)
    k, v = (qk.quantize(x, dtype, block=block) for x in (cache, cache.flip(0)))
    got = qk.attention(q, k, v, causal=True, return_lse=True, **where)
    assert got[0].dtype == torch.bfloat16
    assert_close(got, packed_reference(q, gathered(k, where), gathered(v, where)), 4e-2)


@pytest.mark.parametrize("is_compiled", [False, True], ids=["eager", "compiled"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float8_e4m3fn], ids=str)
def test_latent_values_stay_a_view_of_the_keys(device, dtype, is_compiled):
    def program(q, cache):
        return qk.attention(q, cache, cache[..., :512], causal=True, return_lse=True, **where)

    where, cache = paged(device, 576)
    q, cache = randn(sum(QUERIES), 4, 576, device=device), cache.to(dtype)
    got = (torch.compile(program, fullgraph=True) if is_compiled else program)(q, cache)
    keys = gathered(cache.float(), where)
    assert_close(got, packed_reference(q, keys, [rows[..., :512] for rows in keys]), 4e-2)


@pytest.mark.parametrize("has_own_scales", [False, True])
@pytest.mark.parametrize("block", [None, (1, 0, 1, 0), (1, 1, 1, 0)], ids=str)
@pytest.mark.parametrize("dtype", ["e4m3", "int8"])
def test_latent_cache_with_scales(device, dtype, block, has_own_scales):
    where, cache = paged(device, 576)
    sizes = 0.25 ** torch.rand((*cache.shape[:3], 1), device=device)
    k = qk.quantize(cache * sizes, dtype, block=block)
    scales = 3 * k.scales.flip(0) if has_own_scales else k.scales
    v = qk.Quantized(k.values[..., :512], scales, k.block)
    q = randn(sum(QUERIES), 64, 576, device=device)
    got = qk.attention(q, k, v, causal=True, return_lse=True, **where)
    assert_close(got, packed_reference(q, gathered(k, where), gathered(v, where)), 6e-3)


def test_int8_queries_and_keys(device):
    q, k, v = dense(device)
    q, k = (qk.quantize(x, "int8", block=TOKEN_BLOCK) for x in (q, k))
    assert_close(qk.attention(q, k, v, return_lse=True), reference.attention(q, k, v), 4e-2)


@pytest.mark.parametrize("dtype", ["e4m3", "int8"])
@pytest.mark.parametrize("is_per_head", [False, True])
def test_quantised_output(device, dtype, is_per_head):
    q, k, v = dense(device)
    scale = torch.tensor([0.01, 0.02, 0.03, 0.015], device=device) if is_per_head else 0.01
    out = qk.attention(q, k, v, out_dtype=dtype, out_scale=scale)
    assert (out.dtype, out.block) == (dtype, (0, 0, int(is_per_head), 0))
    assert relative_error(qk.dequantize(out), reference.attention(q, k, v)[0]) < 6e-2
    given = torch.empty_like(out.values)
    assert qk.attention(q, k, v, out=given, out_scale=scale).values is given
    assert_identical(given, out.values)


def test_rows_in_no_sequence_keep_what_out_held(device):
    where, cache = paged(device)
    q = randn(sum(QUERIES) + 5, 4, 64, device=device)
    out = torch.full(q.shape, math.inf, device=device)
    assert qk.attention(q, cache, cache, out=out, **where) is out
    assert out[:-5].isfinite().all() and out[-5:].isinf().all()


def test_batch_invariant(device):
    where, cache = paged(device)
    q = randn(sum(QUERIES), 4, 64, device=device)
    together = qk.attention(q, cache, cache, batch_invariant=True, **where)
    last = {name: where[name][2:] for name in ("kv_lengths", "page_table")}
    alone = qk.attention(q[None, -3:], cache, cache, batch_invariant=True, **last)
    assert_identical(alone[0], together[-3:])


def test_fast_accumulate_stays_close_on_a_short_sequence(device):
    q, k, v = (qk.quantize(x, "e4m3") for x in dense(device))
    out = qk.attention(q, k, v, fast_accumulate=True)
    assert relative_error(out, reference.attention(q, k, v)[0]) < 6e-2


def test_the_cpu_names_a_page_that_is_out_of_range():
    where, cache = paged("cpu")
    where["page_table"][2, 3] = 30
    with pytest.raises(ValueError, match=r"page_table\[2, 3\] is 30"):
        qk.attention(randn(sum(QUERIES), 4, 64, device="cpu"), cache, cache, **where)


def test_a_graph_replays_after_lengths_and_pages_change(gpu):
    where, cache = paged(gpu)
    q, cache = randn(sum(QUERIES), 4, 64, device=gpu), qk.quantize(cache, "e4m3")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = qk.attention(q, cache, cache, causal=True, **where)
    for queries, keys in [([1, 41, 1], [9, 160, 100]), ([20, 20, 3], [77, 20, 0])]:
        where["cu_seqlens_q"].copy_(starts(queries, gpu))
        where["kv_lengths"].copy_(torch.tensor(keys))
        where["page_table"].copy_(where["page_table"].flip(0))
        graph.replay()
        assert_identical(out, qk.attention(q, cache, cache, causal=True, **where))


FIRST_CALLS = """
import sys, torch, quantkernels as qk
q, k = (torch.randn(1, n, 2, 64, device=sys.argv[1]).bfloat16() for n in (40, 20000))
first, _, again = (qk.attention(x, k, k, out_dtype="fp32") for x in (q, q[:, :1], q))
assert torch.equal(first, again)
"""


def test_a_prefill_has_the_same_bits_before_and_after_the_first_decode(device):
    if device.type == "cpu":
        pytest.skip("the CPU has no workspace")
    subprocess.run([sys.executable, "-c", FIRST_CALLS, str(device)], check=True)
