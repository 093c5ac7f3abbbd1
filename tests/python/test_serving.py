"""append_kv, quantize_heads and merge_attention, together with attention."""

import pytest
import quantkernels as qk
import torch
import torch_reference as reference
from torch_reference import relative_error

HEADS, KV_HEADS, SIZE, PAGE = 4, 2, 64, 16


def exact_attention(q, k, v, causal=False):
    """Of one sequence's [tokens, heads, size]; also returns the LSE."""
    out, lse = reference.attention(q[None], k[None], v[None], len(k) - len(q) if causal else None)
    return out[0], lse[0]


def rotary(x, angles):
    turned = torch.complex(*x.double().chunk(2, -1)) * torch.polar(angles**0, angles)[:, None]
    return torch.cat([turned.real, turned.imag], -1)


def new_cache(pages, block, device):
    shape = (pages, PAGE, KV_HEADS, SIZE)
    values = torch.full(shape, 0x7F, dtype=torch.uint8, device=device)
    counts = [size if step else 1 for size, step in zip(shape, block, strict=True)]
    return qk.Quantized(values, torch.full(counts, 0.02, device=device), block, "e4m3")


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("block", [(0, 0, 1, 0), (1, 1, 1, 0)])
def test_prefill_through_a_paged_cache(device, block, compiled):
    tokens = 40
    fused = torch.randn(tokens, HEADS + 2 * KV_HEADS, SIZE, dtype=torch.bfloat16, device=device)
    q, k, v = fused.clone().split([HEADS, KV_HEADS, KV_HEADS], 1)
    angles = torch.rand(tokens, SIZE // 2, dtype=torch.float64, device=device) * 6
    cos, sin = torch.cat([angles.cos(), angles.sin()], 1).float().chunk(2, 1)
    want, _ = exact_attention(rotary(q, angles), rotary(k, angles), v, causal=True)
    table = torch.tensor([[3, 0, 2]], device=device)
    positions = torch.arange(tokens, device=device)
    slots = table[0, positions // PAGE] * PAGE + positions % PAGE
    lengths = torch.tensor([tokens], device=device)

    def step(fused, k_cache, v_cache):
        q, k, v = fused.split([HEADS, KV_HEADS, KV_HEADS], 1)
        turning = {"positions": positions, "cos": cos, "sin": sin, "hadamard": True}
        qk.append_kv(k, v, k_cache, v_cache, slots, q=q, **turning)
        return qk.attention(
            q[None], k_cache, v_cache, page_table=table, kv_lengths=lengths, causal=True
        )

    torch.compiler.reset()
    caches = [new_cache(4, block, device) for _ in range(2)]
    got = (torch.compile(step, backend="aot_eager", fullgraph=True) if compiled else step)(
        fused, *caches
    )
    assert relative_error(got[0], want) < 5e-2
    assert relative_error(qk.dequantize(caches[1]).flatten(0, 1)[slots], v.double()) < 3e-2
    assert qk.dequantize(caches[0])[1].isnan().all()


def test_interleaved_rotary_pairs_neighbouring_columns(device):
    k = torch.randn(PAGE, KV_HEADS, SIZE, dtype=torch.bfloat16, device=device)
    angles = torch.rand(PAGE, SIZE // 2, dtype=torch.float64, device=device) * 6
    cache, places = torch.empty_like(k)[None], torch.arange(PAGE, device=device)
    turning = {"positions": places, "cos": angles.cos().float(), "sin": angles.sin().float()}
    qk.append_kv(k, None, cache, None, places, rotary_interleaved=True, **turning)
    got, halves = (torch.cat([x[..., 0::2], x[..., 1::2]], -1) for x in (cache[0], k))
    assert relative_error(got, rotary(halves, angles)) < 3e-3


def test_append_casts_as_quantize_does(device):
    k = torch.randn(PAGE, KV_HEADS, SIZE, dtype=torch.bfloat16, device=device)
    cache = new_cache(1, (1, 1, 1, 0), device)
    q_out = qk.quantize(torch.zeros_like(k), "e4m3", block=(1, 1, 0))
    qk.append_kv(k, None, cache, None, torch.arange(PAGE, device=device), q=k, q_out=q_out)
    want = qk.quantize(k, "e4m3", block=(1, 1, 0))
    for got in cache, q_out:
        assert torch.equal(
            got.values.view(torch.uint8).flatten(), want.values.view(torch.uint8).flatten()
        )
        assert torch.equal(got.scales.flatten(), want.scales.flatten())


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("block", [None, (0, 1, 0), (128, 1, 0), (1, 1, 0)])
def test_rotation_and_mean_leave_packed_attention_as_it_was(device, block, compiled):
    q, k, v = torch.randn(3, 200, HEADS, SIZE, dtype=torch.bfloat16, device=device)
    k = k + 2 * torch.randn_like(k[0])
    starts = torch.tensor([0, 150, 150, 200], dtype=torch.int32, device=device)

    def attend(q, k, v):
        options = {"block": block, "hadamard": True, "cu_seqlens": starts}
        q8 = qk.quantize_heads(q, "e4m3", **options)
        k8, mean = qk.quantize_heads(k, "e4m3", remove_mean=True, **options)
        return qk.attention(q8, k8, qk.quantize(v, "e4m3"), k_mean=mean, return_lse=True)

    torch.compiler.reset()
    got, lse = (torch.compile(attend, backend="aot_eager", fullgraph=True) if compiled else attend)(
        q, k, v
    )
    for rows in slice(0, 150), slice(150, 200):
        want, want_lse = exact_attention(q[rows], k[rows], v[rows])
        assert relative_error(got[rows], want) < 7e-2
        # The shift that is restored is about 2, and carries q's rounding.
        assert (lse[:, rows].cpu() - want_lse).square().mean().sqrt() < 0.1


@pytest.mark.parametrize("block", [None, (0, 1, 0), (128, 1, 0), (1, 1, 0)])
def test_packed_heads_dequantise_as_those_of_quantize_do(device, block, poisoned):
    x = torch.randn(205, HEADS, SIZE, device=device)
    starts = torch.tensor([0, 150, 150, 200], device=device)
    got, want = (
        qk.dequantize(cast(x, "e4m3", block=block, cu_seqlens=starts))
        for cast in (qk.quantize_heads, qk.quantize)
    )
    assert relative_error(got[:200], x[:200].double()) < 3e-2 and not got[200:].any()
    if block is not None:
        assert torch.equal(got, want)


def test_rotation_cuts_the_error_of_int8_with_outliers(device):
    x = torch.randn(1, 256, 2, 128, device=device)
    x[..., 7] *= 30
    exact = x[0, :, 0].double() @ x[0, :, 1].double().T

    def error(**options):
        rows = qk.dequantize(qk.quantize_heads(x, "int8", block=(128, 1, 0), **options))[0].double()
        return relative_error(rows[:, 0] @ rows[:, 1].T, exact)

    assert error(hadamard=True) < error() / 3


@pytest.mark.parametrize("stacked", [False, True])
def test_merging_parts_gives_the_whole(device, stacked):
    q, k, v = torch.randn(3, 1, 90, HEADS, SIZE, dtype=torch.bfloat16, device=device)
    parts = [
        qk.attention(q, k[:, keys], v[:, keys], out_dtype="fp32", return_lse=True)
        for keys in (slice(0, 7), slice(7, 7), slice(7, 90))
    ]
    outs, lses = (torch.stack(each) if stacked else each for each in zip(*parts, strict=True))
    want, want_lse = exact_attention(q[0], k[0], v[0])
    torch.compiler.reset()
    for merge in (
        qk.merge_attention,
        torch.compile(qk.merge_attention, backend="aot_eager", fullgraph=True),
    ):
        got, lse = merge(outs, lses)
        assert relative_error(got[0], want) < 3e-3 and (lse[0].cpu() - want_lse).abs().max() < 2e-2


def test_mistakes_are_named():
    x, cache, slots = (
        torch.zeros(2, KV_HEADS, SIZE),
        new_cache(1, (0, 0, 0, 0), "cpu"),
        torch.arange(2),
    )
    trained = x.clone().requires_grad_()
    mistakes = {
        r"slots\[1\] is 16": lambda: qk.append_kv(x, None, cache, None, slots + 15),
        "v_cache is missing": lambda: qk.append_kv(x, x, cache, None, slots),
        "q_out is given without q": lambda: qk.append_kv(x, None, cache, None, slots, q_out=x),
        "k_cache is of type str": lambda: qk.append_kv(x, None, "cache", None, slots),
        "an input requires grad": lambda: qk.append_kv(trained, None, cache, None, slots),
        "needs the 4 axes": lambda: qk.quantize_heads(x, "e4m3", remove_mean=True),
        "one is given": lambda: qk.quantize_heads(x[None], "e4m3", remove_mean=True, mean=x),
        "outs holds no parts": lambda: qk.merge_attention([], []),
        "2 outs, but 1 lses": lambda: qk.merge_attention([x, x], [x]),
    }
    for message, call in mistakes.items():
        with pytest.raises(ValueError, match=message):
            call()
    assert (cache.values.view(torch.uint8) == 0x7F).all()


def test_rope_with_three_axes(device):
    k = torch.randn(5, KV_HEADS, SIZE, dtype=torch.bfloat16, device=device)
    positions = torch.tensor([[4, 4, 4, 4, 6], [4, 4, 5, 5, 6], [4, 5, 4, 5, 6]], device=device)
    axes = torch.arange(SIZE // 2, device=device) % 3
    table = torch.rand(8, SIZE // 2, device=device) * 6
    cache = torch.zeros_like(k)[None]
    turning = {"positions": positions, "rotary_axes": axes, "cos": table.cos(), "sin": table.sin()}
    qk.append_kv(k, None, cache, None, torch.arange(5, device=device), **turning)
    assert relative_error(cache[0], rotary(k, table.gather(0, positions[axes].T).double())) < 4e-3


def test_append_kv_and_quantize_heads_smooth_alike(device):
    q, k = (torch.randn(PAGE, heads, SIZE, device=device) for heads in (HEADS, KV_HEADS))
    mean = torch.randn(1, 1, KV_HEADS, SIZE, device=device)
    smoothing = torch.rand(KV_HEADS, SIZE, device=device) + 0.5
    block = (1, 1, 1, 0)
    q8 = qk.quantize_heads(q[None], "e4m3", block=block, channel_factors=smoothing)
    k8 = qk.quantize_heads(k[None], "e4m3", block=block, mean=mean, channel_factors=1 / smoothing)
    want = q * smoothing.repeat_interleave(HEADS // KV_HEADS, 0)
    assert relative_error(qk.dequantize(q8)[0], want) < 4e-2
    assert relative_error(qk.dequantize(k8), (k - mean) / smoothing) < 4e-2

    cache, slots = new_cache(1, block, device), torch.arange(PAGE, device=device)
    qk.append_kv(k, None, cache, None, slots, q=q, k_mean=mean, smoothing=smoothing)
    assert torch.equal(q, want) and torch.equal(qk.dequantize(cache), qk.dequantize(k8))
