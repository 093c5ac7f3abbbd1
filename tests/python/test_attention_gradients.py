"""Attention's gradients and dropout, against autograd in float64."""

import itertools
import math
import random

import pytest
import quantkernels as qk
import torch
from torch.utils.checkpoint import checkpoint
from torch_reference import assert_identical, relative_error

BOUNDS = {torch.bfloat16: 1e-2, torch.float16: 2e-3, torch.float32: 1e-5}


def leaves(*tensors):
    return [each.detach().requires_grad_() for each in tensors]


def exact(q, k, v, bias=None, sinks=None, kept=1, causal=False, window=(-1, -1), **options):
    """The output and the LSE, on dense float64 tensors."""
    q, k, v = (each.transpose(1, 2) for each in (q, k, v))
    k, v = (each.repeat_interleave(q.shape[1] // k.shape[1], 1) for each in (k, v))
    logits = q @ k.mT * options.get("softmax_scale", q.shape[-1] ** -0.5)
    queries, keys = logits.shape[-2:]
    ahead = (torch.arange(keys) - torch.arange(queries)[:, None] + queries - keys).to(q.device)
    if cap := options.get("softcap"):
        logits = cap * (logits / cap).tanh()
    if bias is not None:
        logits = logits + bias
    if "alibi_slopes" in options:
        logits = logits - options["alibi_slopes"][:, None, None] * ahead.abs()
    left, right = (math.inf if side < 0 else side for side in window)
    logits = logits.masked_fill((ahead < -left) | (ahead > (0 if causal else right)), -math.inf)
    if sinks is not None:
        logits = torch.cat([logits, sinks[:, None, None].expand(*logits.shape[:-1], 1)], -1)
    return ((logits.softmax(-1)[..., :keys] * kept) @ v).transpose(1, 2), logits.logsumexp(-1)


def assert_gradients_match(ours, reference, inputs, bound):
    """Both take the inputs by name, and give a tuple."""
    doubles = dict(zip(inputs, leaves(*(x.double() for x in inputs.values())), strict=True))
    inputs = dict(zip(inputs, leaves(*inputs.values()), strict=True))
    results = ours(**inputs)
    grads = [torch.randn_like(each) for each in results]
    got = torch.autograd.grad(results, list(inputs.values()), grads)
    want = torch.autograd.grad(
        reference(**doubles), list(doubles.values()), [g.double() for g in grads]
    )
    for name, one, other in zip(inputs, got, want, strict=True):
        assert one.dtype == inputs[name].dtype and relative_error(one, other) < bound, name


def draw(device, *shapes, dtype=torch.bfloat16):
    return [torch.randn(shape, device=device).to(dtype) for shape in shapes]


@pytest.mark.parametrize("seed", range(30))
def test_seeded_draws_of_every_option(device, seed, poisoned):
    pick = random.Random(seed)
    dtype = pick.choice([*BOUNDS][: 3 if device.type == "cpu" else 2])
    queries, heads = pick.randint(20, 150), pick.choice([2, 6])
    keys = queries + pick.choice([0, 1, 140])
    size, value_size = pick.choice([(64, 64), (128, 128), (192, 128), (256, 256), (40, 72)])
    shapes = (2, queries, heads, size), (2, keys, 2, size), (2, keys, 2, value_size)
    inputs = dict(zip("qkv", draw(device, *shapes, dtype=dtype), strict=True))
    biases = (
        (keys,),
        (queries, keys),
        (heads, queries, keys),
        (2, 1, 1, keys),
        (2, heads, queries, keys),
    )
    extras = {
        "bias": torch.randn(pick.choice(biases), device=device),
        "sinks": 2 + torch.randn(heads, device=device),
    }
    inputs |= {name: each for name, each in extras.items() if pick.random() < 0.5}
    choices = {
        "causal": True,
        "window": (pick.randint(8, 60), pick.choice([-1, 5])),
        "softcap": 1.5,
        "softmax_scale": 0.07,
        "alibi_slopes": torch.rand(heads, device=device) / 20,
    }
    options = {name: value for name, value in choices.items() if pick.random() < 0.4}
    count = pick.randint(1, 2)  # The second result is the LSE.
    assert_gradients_match(
        lambda **given: qk.attention(**given, return_lse=True, **options)[:count],
        lambda **given: exact(**given, **options)[:count],
        inputs,
        BOUNDS[dtype],
    )


def test_varlen_with_tokens_in_no_sequence(device, poisoned):
    starts = [3, 80, 80, 81, 200]
    spans = [slice(*pair) for pair in itertools.pairwise(starts)]
    indices = torch.tensor(starts, device=device)

    def one_by_one(q, k, v):
        parts = [exact(q[None, s], k[None, s], v[None, s], causal=True)[0][0] for s in spans]
        return (torch.cat([0 * q[:3], *parts, 0 * q[200:]]),)

    assert_gradients_match(
        lambda **qkv: (
            qk.attention(**qkv, causal=True, cu_seqlens_q=indices, cu_seqlens_k=indices),
        ),
        one_by_one,
        dict(zip("qkv", draw(device, (205, 4, 64), (205, 2, 64), (205, 2, 64)), strict=True)),
        1e-2,
    )


def test_rows_without_keys_and_keys_without_rows(device):
    q, k, v = leaves(*draw(device, (70, 1, 64), (41, 1, 64), (41, 1, 64)))
    of_q, of_k = torch.tensor([[0, 70, 70], [0, 1, 41]], device=device)
    out = qk.attention(q, k, v, causal=True, cu_seqlens_q=of_q, cu_seqlens_k=of_k)
    dq, dk, dv = torch.autograd.grad(out.sum(), (q, k, v))
    assert not dq[:69].any() and not dk[1:].any() and not dv[1:].any()
    assert dq.abs().max() < 1e-3 and (dv[0] == 1).all()


def test_very_negative_logits_beside_a_tiles_padding(device):
    fours = torch.full((1, 200, 1, 64), 4, dtype=torch.bfloat16, device=device)
    inputs = leaves(fours, -fours, torch.randn_like(fours))
    grads = torch.autograd.grad(qk.attention(*inputs).sum(), inputs)
    assert all(each.isfinite().all() for each in grads) and (grads[2] - 1).abs().max() < 2e-2


def test_rows_that_the_lowest_float_masks_wholly(device):
    bias = torch.zeros(40, 150, device=device)
    bias[:9] = bias[:, :30] = torch.finfo(torch.float32).min
    assert_gradients_match(
        lambda **qkv: (qk.attention(**qkv, bias=bias),),
        lambda **qkv: exact(**qkv, bias=bias)[:1],
        dict(
            zip("qkv", draw(device, (1, 40, 2, 64), (1, 150, 2, 64), (1, 150, 2, 64)), strict=True)
        ),
        1e-2,
    )


def kept_by(device, **dropout):
    """With equal logits and V = I, the output is the mask."""
    zeros = torch.zeros(2, 96, 4, 96, dtype=torch.bfloat16, device=device)
    identity = torch.eye(96).to(zeros)[None, :, None].expand(2, -1, 2, -1)
    return qk.attention(zeros, zeros[:, :, :2], identity, **dropout).transpose(1, 2) != 0


def test_backward_drops_what_forward_dropped(device):
    options = {"dropout": 0.3, "dropout_seed": 7, "dropout_offset": torch.tensor(2, device=device)}
    kept = kept_by(device, **options)
    assert_gradients_match(
        lambda **qkv: (qk.attention(**qkv, causal=True, **options),),
        lambda **qkv: exact(**qkv, causal=True, kept=kept / 0.7)[:1],
        dict(zip("qkv", draw(device, (2, 96, 4, 64), (2, 96, 2, 64), (2, 96, 2, 64)), strict=True)),
        1e-2,
    )


def test_the_mask_is_the_same_on_every_device_and_independent_along_each_axis(device):
    kept = kept_by(device, dropout=0.5, dropout_seed=1)
    assert torch.equal(kept.cpu(), kept_by("cpu", dropout=0.5, dropout_seed=1))
    others = [
        kept.roll(shift, axis) for axis, shift in [(0, 1), (1, 1), (2, 1), (3, 1), (3, 8), (3, 32)]
    ]
    others += [
        kept_by(device, dropout=0.5, dropout_seed=s, dropout_offset=o)
        for s, o in [(2, 0), (1, 2**40)]
    ]
    others += [kept_by(device, dropout=0.5), torch.ones_like(kept)]
    assert all(abs((kept == other).float().mean() - 0.5) < 0.01 for other in others)
    assert not kept_by(device, dropout=1.0).any()


def test_gradients_repeat_under_checkpointing_too(device):
    inputs = leaves(*draw(device, (1, 300, 8, 128), (1, 300, 1, 128), (1, 300, 1, 128)))

    def gradients(run):
        torch.manual_seed(3)
        out = run(lambda *qkv: qk.attention(*qkv, causal=True, dropout=0.2), *inputs)
        return torch.autograd.grad(out.square().sum(), inputs)

    plain = gradients(lambda function, *qkv: function(*qkv))
    for one, other in zip(
        plain, gradients(lambda *args: checkpoint(*args, use_reentrant=False)), strict=True
    ):
        assert_identical(one, other)


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_a_whole_graph_compiles_for_any_length(device, backend):
    def loss(x, sinks, starts):
        options = {"cu_seqlens_q": starts, "cu_seqlens_k": starts, "window": (20, 0)}
        out = qk.attention(x, x, x, sinks=sinks, dropout=0.1, dropout_seed=4, **options)
        return out.float().square().sum()

    compiled = torch.compile(loss, fullgraph=True, dynamic=True, backend=backend)
    for tokens in 50, 77:
        inputs = leaves(*draw(device, (tokens, 2, 32)), torch.randn(2, device=device))
        starts = torch.tensor([0, 9, tokens], device=device)
        got, want = (
            torch.autograd.grad(each(*inputs, starts), inputs) for each in (compiled, loss)
        )
        assert all(relative_error(a, b.double()) < 1e-2 for a, b in zip(got, want, strict=True))


def test_parts_of_the_keys_give_parts_of_the_gradients(device):
    q, k, v, dout = draw(device, (1, 50, 2, 64), (1, 90, 2, 64), (1, 90, 2, 64), (1, 50, 2, 64))
    bias = torch.randn(2, 50, 90, device=device)
    out, lse = qk.attention(q, k, v, bias=bias, return_lse=True)
    whole, first, second = (
        qk.attention_backward(
            dout, q, k[:, s], v[:, s], out, lse, bias=bias[..., s], return_dbias=True
        )
        for s in (slice(90), slice(33), slice(33, 90))
    )
    joined = [
        first[0] + second[0],
        *(torch.cat([first[i], second[i]], axis) for i, axis in [(1, 1), (2, 1), (3, 2)]),
    ]
    assert all(relative_error(a, b.double()) < 1e-2 for a, b in zip(joined, whole, strict=True))


def test_keys_and_a_mask_from_inference_mode(device):
    q = torch.randn(1, 20, 2, 32, device=device).bfloat16().requires_grad_()
    with torch.inference_mode():
        k, mask = torch.randn_like(q), torch.rand(20, 20, device=device) < 0.5
    got, want = (
        torch.autograd.grad(qk.attention(q, keys, keys, bias=bias).sum(), q)
        for keys, bias in [(k, mask), (k.clone(), mask.clone())]
    )
    assert_identical(got, want)


def test_what_has_no_gradient_says_so():
    x = torch.randn(2, 16, 2, 32, dtype=torch.bfloat16, requires_grad=True)
    x8 = qk.quantize(x.detach(), "e4m3")
    paged = {"page_table": torch.tensor([[1], [0]]), "kv_lengths": torch.tensor([9, 16])}
    slopes = torch.ones(2, requires_grad=True)
    for out in (
        qk.attention(x, x8, x8),
        qk.attention(x, x, x, **paged),
        qk.attention(x, x, x, alibi_slopes=slopes),
    ):
        with pytest.raises(NotImplementedError, match="attention with 8 bits, pages"):
            out.sum().backward()
    (gradient,) = torch.autograd.grad(qk.attention(x, x, x).sum(), x, create_graph=True)
    with pytest.raises(NotImplementedError, match="attention_backward has no backward"):
        gradient.sum().backward()
    with pytest.raises(ValueError, match="needs the forward call's dropout_seed"):
        qk.attention_backward(x, x, x, x, x, x, dropout=0.1)
