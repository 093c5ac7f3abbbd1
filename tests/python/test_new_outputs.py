"""No result holds memory that its call did not write, whatever the shapes and sequences."""

import math
import random

import pytest
import quantkernels as qk
import torch
from torch.utils import _pytree as pytree


class Draw(random.Random):
    """Small problems, often empty, whose right results hold no NaN."""

    def __init__(self, seed, device):
        super().__init__(seed)
        self.device = device

    def size(self, *usual):
        return 0 if self.random() < 0.15 else self.choice(usual or (1, 2, 3))

    def tokens(self):
        return self.size(1, 17, 128, 200)

    def tensor(self, *shape):
        return torch.randn(shape, device=self.device).bfloat16()

    def starts(self, tokens, sequences):
        """Tokens before and after them may be in no sequence."""
        cuts = [0, tokens, tokens // 2, self.randint(0, tokens)]
        return torch.tensor(sorted(self.choices(cuts, k=sequences + 1)), device=self.device)

    def scale_strides(self, rank):
        """None, or strides that leave gaps."""
        return self.choice([None, [2 * 211**axis for axis in self.sample(range(rank), rank)]])


def quantize(draw):
    x = draw.tensor(draw.tokens(), draw.size(8, 130))
    starts = draw.choice([None, draw.starts(len(x), draw.size())])
    block = draw.choice([None, (0, 0), (1, 0), (0, 1), (128, 0), (1, 128)])
    q = qk.quantize(x, "e4m3", block=block, scale_strides=draw.scale_strides(2), cu_seqlens=starts)
    return q, qk.dequantize(q)


def quantize_with_transpose(draw):
    blocks = [None, (1, 0), (1, 128), (128, 128)]
    return qk.quantize_with_transpose(
        draw.tensor(draw.tokens(), draw.tokens()),
        "e4m3",
        block=draw.choice(blocks),
        scale_strides=draw.scale_strides(2),
        transposed_block=draw.choice(blocks),
        transposed_scale_strides=draw.scale_strides(2),
    )


def quantize_heads(draw):
    shape, starts = [draw.tokens(), draw.size(), 64], None
    block = draw.choice([None, (0, 1, 0), (128, 1, 0), (1, 1, 0)])
    if draw.random() < 0.6:
        starts = draw.starts(shape[0], draw.size())
    else:
        shape.insert(0, draw.size())
    x = draw.tensor(*shape)
    q, mean = qk.quantize_heads(x, "e4m3", block=block, remove_mean=True, cu_seqlens=starts)
    return q, mean, qk.dequantize(q)


def quant_max(draw):
    return qk.quant_max_with_transpose(draw.tensor(draw.tokens(), draw.size()), 2.0, "e4m3")


def attention(draw):
    batch, heads, queries, keys = draw.size(), draw.choice([1, 2]), draw.tokens(), draw.tokens()
    options = {"causal": draw.random() < 0.5, "return_lse": True}
    q_axes, k_axes = (batch, queries), (batch, keys)
    if draw.random() < 0.6:
        q_axes, options["cu_seqlens_q"] = (queries,), draw.starts(queries, batch)
    if draw.random() < 0.5:
        k_axes, options["cu_seqlens_k"] = (keys,), draw.starts(keys, batch)
    if draw.random() < 0.3:
        options |= {"out_dtype": "e4m3", "out_scale": 0.1}
    k, v = draw.tensor(*k_axes, heads, 64), draw.tensor(*k_axes, heads, draw.choice([32, 64]))
    out, lse = qk.attention(draw.tensor(*q_axes, heads, 64), k, v, **options)
    if "out_scale" in options:
        return out, lse
    return out, lse, qk.merge_attention([out, out], [lse, lse])


def moe(draw):
    tokens, experts, hidden, inner = draw.tokens(), draw.size(), draw.size(8, 130), draw.size(24)
    ids, weights = qk.route(draw.tensor(tokens, experts), draw.randint(0, experts))
    stacks = draw.tensor(experts, 2 * inner, hidden), draw.tensor(experts, hidden, inner)
    some_absent = ids - draw.choice([0, 1])
    return ids, weights, qk.moe(draw.tensor(tokens, hidden), *stacks, some_absent, weights)


def gemm(draw):
    groups, m, n, k = draw.size(), draw.tokens(), draw.size(8, 24), draw.size(16, 40)
    b, form = draw.tensor(groups, n, k), draw.choice(["batch", "offsets", "counts"])
    options = draw.choice([{}, {"activation": "silu", "out_dtype": "e4m3", "out_block": (1, 128)}])
    if form == "offsets":
        return qk.gemm(draw.tensor(m, k), b, group_offsets=draw.starts(m, groups), **options)
    counts = draw.starts(m, groups)[1:] if form == "counts" else None
    return qk.gemm(draw.tensor(groups, m, k), b, row_counts=counts, **options)


def norm(draw):
    x = draw.tensor(draw.size(), draw.size(8, 130))
    options = {"residual": draw.choice([None, x]), "return_statistics": True}
    if draw.random() < 0.7:
        block = draw.choice([None, 0, 128, (0, 128) if len(x) <= 1 else 0])
        options |= {"quantize_to": "e4m3", "block": block, "scale_strides": draw.scale_strides(2)}
    return draw.choice([qk.layer_norm, qk.rms_norm])(x, **options)


def norm_gradients(draw):
    x = draw.tensor(draw.size(), draw.size(8, 130))
    inputs = [one.requires_grad_() for one in (x, x.clone(), *draw.tensor(3, x.shape[1]).unbind())]
    x, residual, weight, bias, input_bias = inputs
    results = qk.layer_norm(x, weight, bias, residual=residual, input_bias=input_bias, dropout=0.5)
    return torch.autograd.grad(draw.choice(results).sum(), inputs)


def has_poison(tensor):
    """Anywhere in its storage, all of which `torch.save` would write."""
    whole = tensor.new_empty(0).set_(tensor.untyped_storage())
    return whole.cpu().float().isnan().any()


@pytest.mark.parametrize(
    "program",
    [
        quantize,
        quantize_with_transpose,
        quantize_heads,
        quant_max,
        attention,
        gemm,
        moe,
        norm,
        norm_gradients,
    ],
)
def test_every_byte_is_written(device, program, poisoned):
    for dtype in (torch.float8_e4m3fn, torch.bfloat16, torch.float32):
        assert has_poison(torch.empty(1, dtype=dtype, device=device))
    for seed in range(200):
        results = pytree.tree_leaves(program(Draw(seed, device)))
        assert not [i for i, result in enumerate(results) if has_poison(result)], f"seed {seed}"


@pytest.mark.parametrize("is_compiled", [False, True], ids=["eager", "compiled"])
def test_rows_in_no_sequence_are_zero(device, is_compiled, poisoned):
    def attend(x, starts):
        return qk.attention(x, x, x, cu_seqlens_q=starts, cu_seqlens_k=starts, return_lse=True)

    x = torch.ones(205, 2, 128, dtype=torch.bfloat16, device=device)
    starts, outside = torch.tensor([10, 100, 150], device=device), [*range(10), *range(150, 205)]
    out, lse = (torch.compile(attend, fullgraph=True) if is_compiled else attend)(x, starts)
    assert (out[outside] == 0).all() and (lse[:, outside] == -math.inf).all()
    assert (out[10:150] == 1).all() and lse[:, 10:150].isfinite().all()


@pytest.mark.parametrize("starts", [[0, 150, 20, 205], [-5, 300, 100, 0]], ids=str)
@pytest.mark.parametrize("block", [None, (0, 1, 0), (128, 1, 0), (1, 1, 0)], ids=str)
@pytest.mark.parametrize("cast", [qk.quantize, qk.quantize_heads])
def test_starts_that_a_gpu_cannot_refuse_leave_nothing_unwritten(
    gpu, cast, block, starts, poisoned
):
    x = torch.randn(205, 2, 64, device=gpu)
    q = cast(x, "e4m3", block=block, cu_seqlens=torch.tensor(starts, device=gpu))
    assert not has_poison(q.values)  # The scales are NaN on purpose.
