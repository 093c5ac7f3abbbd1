"""The calls that stand in for PyTorch's and FlashAttention's."""

import math

import pytest
import quantkernels as qk
import torch
import torch_reference
from quantkernels import flash_attn
from torch.nn import functional
from torch.nn.attention.bias import causal_lower_right, causal_upper_left
from torch_reference import assert_identical, relative_error


def draw(device, *shapes):
    return [torch.randn(shape, device=device).bfloat16() for shape in shapes]


# The leading axes of query, key and value, the mask's shape, and the options.
SDPA_CASES = [
    ((2, 4), (2, 4), (2, 4), None, {"is_causal": True}),
    ((2, 4), (2, 4), (2, 4), (2, 1, 30, 45), {"scale": 0.3}),
    ((2, 6), (2, 3), (2, 2), (30, 45), {"enable_gqa": True}),
    ((2, 4), (1, 1), (2, 1), (4, 1, 45), {}),
    ((2, 1), (2, 3), (2, 3), None, {}),
    ((), (), (), (30, 45), {}),
    ((5,), (5,), (5,), (5, 30, 45), {}),
    ((2, 3, 2), (3, 2), (2, 1, 2), (3, 1, 30, 45), {}),
]


@pytest.mark.parametrize(("of_q", "of_k", "of_v", "of_mask", "options"), SDPA_CASES, ids=str)
def test_sdpa_and_its_gradients_are_pytorchs(device, of_q, of_k, of_v, of_mask, options):
    shapes = (*of_q, 30, 32), (*of_k, 45, 32), (*of_v, 45, 24), *([of_mask] if of_mask else [])
    ours = [each.requires_grad_() for each in draw(device, *shapes)]
    theirs = [each.detach().double().requires_grad_() for each in ours]
    got = qk.scaled_dot_product_attention(*ours, **options)
    want = functional.scaled_dot_product_attention(*theirs, **options)
    dout = torch.randn_like(got)
    gradients = (
        torch.autograd.grad(got, ours, dout),
        torch.autograd.grad(want, theirs, dout.double()),
    )
    for one, other in [(got, want), *zip(*gradients, strict=True)]:
        assert relative_error(one, other) < 1e-2


def test_sdpa_takes_boolean_and_described_masks(device):
    q, k, v = draw(device, (2, 2, 30, 32), (2, 2, 45, 32), (2, 2, 45, 32))
    some = torch.rand(30, 45, device=device) < 0.5
    some[3] = False
    ones = torch.ones_like(some)
    masks = (
        (some, some),
        (causal_upper_left(30, 45), ones.tril()),
        (causal_lower_right(30, 45), ones.tril(15)),
    )
    for mask, dense in masks:
        want = functional.scaled_dot_product_attention(q.double(), k.double(), v.double(), dense)
        assert relative_error(qk.scaled_dot_product_attention(q, k, v, mask), want) < 1e-2


def test_sdpa_follows_autocast_and_compiles(device):
    x = torch.randn(2, 2, 30, 32, device=device, requires_grad=True)
    compiled = torch.compile(qk.scaled_dot_product_attention, fullgraph=True, backend="aot_eager")
    with torch.autocast(device.type, torch.bfloat16):
        got = compiled(x, x[:, :1], x[:, :1].bfloat16(), is_causal=True)
    half = x.bfloat16()
    want = qk.scaled_dot_product_attention(half, half[:, :1], half[:, :1], is_causal=True)
    assert_identical(got, want)
    gradients = [torch.autograd.grad(each.sum(), x)[0] for each in (got, want)]
    assert relative_error(gradients[0], gradients[1].double()) < 1e-2


def test_sdpas_result_is_laid_out_like_the_query(device):
    (x,) = draw(device, (2, 30, 4, 32))
    for q in x, x[0], x.transpose(1, 2):
        assert qk.scaled_dot_product_attention(q, q, q).stride() == q.stride()


@pytest.mark.parametrize("name", ["sdpa", "flash_attn_func", "flash_attn_varlen_func"])
def test_dropout_p_drops_that_share_of_the_probabilities(device, name):
    """With equal logits and the identity for V, the output is the mask."""
    v = torch.eye(64, device=device).bfloat16()[:, None]
    q, ends = torch.zeros_like(v), torch.tensor([0, 64], dtype=torch.int32, device=device)
    if name == "sdpa":
        out = qk.scaled_dot_product_attention(q[:, 0], q[:, 0], v[:, 0], dropout_p=0.75)
    elif name == "flash_attn_func":
        out = flash_attn.flash_attn_func(q[None], q[None], v[None], dropout_p=0.75)
    else:
        longest = ends.diff().max()
        out = flash_attn.flash_attn_varlen_func(q, q, v, ends, ends, longest, 64, dropout_p=0.75)
    assert out.unique().tolist() == [0, 4 / 64]
    assert abs((out == 0).float().mean() - 0.75) < 0.03


def test_sdpa_refuses_what_pytorch_does():
    q, k = draw("cpu", (1, 4, 9, 8), (1, 2, 9, 8))
    with pytest.raises(ValueError, match=r"4, 2 and 2 heads.*enable_gqa"):
        qk.scaled_dot_product_attention(q, k, k)
    with pytest.raises(ValueError, match="attn_mask is given, and is_causal is set"):
        qk.scaled_dot_product_attention(q, q, q, torch.zeros(9, 9), is_causal=True)


def test_flash_attn_func_by_position(device):
    q, k, v = draw(device, (2, 30, 4, 32), (2, 45, 2, 32), (2, 45, 2, 32))
    slopes = torch.rand(4, device=device)
    options = {"softmax_scale": 0.2, "window": (9, 0), "softcap": 3.0, "alibi_slopes": slopes}
    want, want_lse = torch_reference.attention(q, k, v, **options)
    arguments = q, k, v, 0.0, 0.2, True, (9, -1), 3.0, slopes, True
    out, lse, probabilities = flash_attn.flash_attn_func(*arguments, True)
    assert relative_error(out, want) < 1e-2 and relative_error(lse, want_lse) < 1e-2
    assert probabilities.numel() == 0
    assert relative_error(flash_attn.flash_attn_func(*arguments), want) < 1e-2
    with pytest.raises(NotImplementedError, match="never stored"):
        flash_attn.flash_attn_func(q, k, v, 0.1, return_attn_probs=True)


def test_flash_attn_varlen_func_with_and_without_pages(device):
    q, k, v = draw(device, (25, 2, 32), (48, 2, 32), (48, 2, 32))
    of_q, of_k = torch.tensor([[0, 5, 25], [0, 16, 43]], dtype=torch.int32, device=device)
    parts = [
        torch_reference.attention(
            q[None, rows], k[None, keys], v[None, keys], window=(math.inf, 0)
        )[0][0]
        for rows, keys in [(slice(5), slice(16)), (slice(5, 25), slice(16, 43))]
    ]
    table = torch.tensor([[0, 0], [1, 2]], dtype=torch.int32, device=device)
    for keys, values, pages in (k, v, None), (k.view(3, 16, 2, 32), v.view(3, 16, 2, 32), table):
        got = flash_attn.flash_attn_varlen_func(
            q, keys, values, of_q, of_k, 20, 27, causal=True, block_table=pages
        )
        assert relative_error(got, torch.cat(parts)) < 1e-2


def with_rope(x, angles):
    """Interleaved, on the first columns."""
    pairs = torch.view_as_complex(x[..., :16].double().unflatten(-1, (8, 2)))
    turned = torch.view_as_real(pairs * (1j * angles.double()[:, None]).exp()).flatten(-2)
    return torch.cat([turned, x[..., 16:]], -1)


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("layout", ["dense", "indexed", "paged"])
def test_flash_attn_with_kvcache_appends_and_attends(device, layout, causal):
    q, k, v, *caches = draw(device, (2, 3, 4, 32), *[(2, 3, 2, 32)] * 2, *[(3, 32, 2, 32)] * 2)
    angles = torch.rand(32, 8, device=device) * 6
    lengths, padding, rows = [15, 29], [4, 0], [0, 1] if layout == "dense" else [2, 0]
    before, given = [each.clone() for each in caches], caches

    def indices(values):
        return torch.tensor(values, dtype=torch.int32, device=device)

    options = {"cache_batch_idx": indices(rows)} if layout == "indexed" else {}
    if layout == "paged":
        given, options = (
            [each.view(6, 16, 2, 32) for each in caches],
            {"block_table": indices([[4, 5], [0, 1]])},
        )
    q_before = q.clone()
    out, lse = flash_attn.flash_attn_with_kvcache(
        q,
        *given,
        k,
        v,
        angles.cos(),
        angles.sin(),
        indices(lengths),
        cache_leftpad=indices(padding),
        causal=causal,
        return_softmax_lse=True,
        **options,
    )
    assert torch.equal(q, q_before) and lse.shape == (2, 4, 3)
    for index, (row, first, end) in enumerate(zip(rows, padding, lengths, strict=True)):
        before[0][row, end : end + 3] = with_rope(k[index], angles[end : end + 3])
        before[1][row, end : end + 3] = v[index]
        query = with_rope(q[index], angles[end : end + (3 if causal else 1)])[None]
        seen = (each[None, row, first : end + 3] for each in before)
        want, _ = torch_reference.attention(
            query, *seen, window=(math.inf, 0 if causal else math.inf)
        )
        assert relative_error(out[index], want[0]) < 1e-2
    assert relative_error(caches[0], before[0].double()) < 1e-3 and torch.equal(
        caches[1], before[1]
    )


def test_a_full_cache_does_not_spill_into_the_next_sequence():
    q, cache = draw("cpu", (2, 1, 2, 32), (2, 8, 2, 32))
    keys, values = cache.clone(), cache.clone()
    with pytest.raises(ValueError, match=r"slots\[0\] is -2"):
        flash_attn.flash_attn_with_kvcache(
            q, keys, values, q, q, cache_seqlens=torch.tensor([8, 3])
        )
    assert torch.equal(keys, cache)
    assert_identical(
        flash_attn.flash_attn_with_kvcache(q, keys, values, cache_seqlens=8),
        qk.attention(q, cache, cache),
    )
