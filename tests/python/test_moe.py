"""`route` and `moe`, against float64 and against the calls that a layer is made of."""

import math

import pytest
import quantkernels as qk
import torch
from torch.nn import functional
from torch_reference import assert_identical, relative_error


def draw_layer(device, tokens=70, experts=12, hidden=128, intermediate=192, top_k=3):
    x = torch.randn(tokens, hidden, device=device).bfloat16()
    gate_up = torch.randn(experts, 2 * intermediate, hidden, device=device) / hidden**0.5
    down = torch.randn(experts, hidden, intermediate, device=device) / intermediate**0.5
    weights, ids = torch.randn(tokens, experts, device=device).softmax(1).topk(top_k)
    return x, gate_up.bfloat16(), down.bfloat16(), ids, weights


def swiglu(sums):
    gate, up = sums.chunk(2, -1)
    return functional.silu(gate) * up


def exact_layer(x, gate_up, down, ids, weights, activate=swiglu, biases=(None, None)):
    x, gate_up, down = (
        (each if isinstance(each, torch.Tensor) else qk.dequantize(each)).double()
        for each in (x, gate_up, down)
    )
    out = torch.zeros_like(x)
    for expert in set(ids.flatten().tolist()) - {-1}:
        first, second = (None if bias is None else bias[expert].double() for bias in biases)
        inner = activate(functional.linear(x, gate_up[expert], first))
        share = torch.where(ids == expert, weights, 0).sum(1, keepdim=True)
        out += share * functional.linear(inner, down[expert], second)
    return out


@pytest.mark.parametrize("renormalize", [False, True])
def test_route_is_top_k_of_a_softmax(device, renormalize):
    logits = torch.randn(33, 60, device=device)
    want, want_ids = logits.double().softmax(1).topk(4)
    ids, weights = qk.route(logits, 4, renormalize=renormalize)
    assert ids.dtype == torch.int32 and torch.equal(ids.long(), want_ids)
    assert relative_error(weights, want / want.sum(1, keepdim=True) if renormalize else want) < 1e-6


def test_route_as_deepseek_v3_does(device):
    logits, bias = torch.randn(50, 256, device=device), torch.randn(256, device=device) / 10
    scores = logits.double().sigmoid()
    biased = (scores + bias).unflatten(1, (8, 32))
    lesser_groups = biased.topk(2).values.sum(2).topk(4, largest=False).indices
    biased[torch.arange(50)[:, None], lesser_groups] = -math.inf
    want_ids = biased.flatten(1).topk(8).indices
    want = scores.gather(1, want_ids)
    options = {"scoring": "sigmoid", "renormalize": True, "groups": 8, "top_groups": 4}
    ids, weights = qk.route(logits, 8, bias=bias, scale=2.5, **options)
    assert torch.equal(ids.long(), want_ids)
    assert relative_error(weights, 2.5 * want / want.sum(1, keepdim=True)) < 1e-6


def test_repeated_absent_and_unused_experts(device, poisoned):
    x, gate_up, down, *_ = draw_layer(device, tokens=90, experts=4, intermediate=80)
    ids = torch.tensor([[1, 1], [-1, 2], [-1, -1]] * 30, dtype=torch.int32, device=device)
    weights = torch.where(ids < 0, math.nan, torch.tensor([0.25, 0.5], device=device))
    gate_up[[0, 3]] = down[[0, 3]] = math.nan
    got = qk.moe(x, gate_up, down, ids, weights)
    assert relative_error(got, exact_layer(x, gate_up, down, ids, weights)) < 1e-2
    assert got.dtype == torch.bfloat16 and (got[2::3] == 0).all()


@pytest.mark.parametrize("tokens", [1, 130])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("e4m3", {"block": (1, 128, 128)}),
        ("int8", {"block": (1, 1, 0)}),
        ("int4", {"block": 128}),
        ("int4", {"block": 32, "asymmetric": True}),
        ("mxfp4", {}),
        ("nvfp4", {}),
    ],
    ids=str,
)
def test_quantised_weights(device, tokens, name, options):
    x, gate_up, down, ids, weights = draw_layer(device, tokens)
    layer = x, *(qk.quantize(each, name, **options) for each in (gate_up, down)), ids, weights
    got = qk.moe(*layer)
    assert relative_error(got, exact_layer(*layer)) < 1e-2
    assert_identical(got, qk.moe(*layer))


def test_gpt_oss_with_its_transposed_weights(device):
    def clamped(sums):
        gate, up = sums[:, ::2].clamp(max=7), sums[:, 1::2].clamp(-7, 7)
        return (up + 1) * gate * torch.sigmoid(1.702 * gate)

    x, gate_up, down, ids, weights = draw_layer(device, hidden=96, intermediate=96)
    layer = 6 * x, gate_up.mT.contiguous().mT, down.mT.contiguous().mT, ids, weights.bfloat16()
    biases = [torch.randn(each.shape[:2], device=device).bfloat16() for each in (gate_up, down)]
    options = {"activation": "clamped_swiglu", "gate": "interleaved"}
    got = qk.moe(*layer, gate_up_bias=biases[0], down_bias=biases[1], **options)
    assert relative_error(got, exact_layer(*layer, clamped, biases)) < 1e-2


@pytest.mark.parametrize(("dtype", "hadamard"), [("e4m3", None), ("int8", None), ("int8", 64)])
def test_a_quantised_x_has_its_intermediate_quantised_per_128(device, dtype, hadamard):
    x, *stacks, ids, _ = draw_layer(device, experts=1, top_k=1)
    x8, gate_up, down = (
        qk.quantize(each, dtype, block=(1,) * (each.dim() - 1) + (0,), hadamard=hadamard)
        for each in (x, *stacks)
    )
    shared = {"group_offsets": torch.tensor([0, len(x)], device=device), "batch_invariant": True}
    gated = {"activation": "silu", "gate": "first", **shared}
    if hadamard:
        inner = qk.quantize(qk.gemm(x8, gate_up, **gated), dtype, block=128, hadamard=hadamard)
    else:
        inner = qk.gemm(x8, gate_up, out_dtype=dtype, out_block=(1, 128), **gated)
    ones = torch.ones(ids.shape, device=device)
    got = qk.moe(x8, gate_up, down, ids, ones, batch_invariant=True)
    assert_identical(got, qk.gemm(inner, down, **shared))
    assert relative_error(got, exact_layer(x, *stacks, ids, ones)) < 0.08


def test_a_rotated_intermediate_may_pass_fp16s_range(device):
    x, gate_up, down, ids, weights = draw_layer(device)
    real = 150 * x, gate_up, down / 100
    rotated = (
        qk.quantize(each, "int8", block=(1,) * (each.dim() - 1) + (0,), hadamard=32)
        for each in real
    )
    got = qk.moe(*rotated, ids, weights, out_dtype=torch.float16)
    assert relative_error(got, exact_layer(*real, ids, weights)) < 3e-2


def test_mistakes_are_named():
    x, gate_up, down, ids, weights = draw_layer("cpu")
    rotated = qk.quantize(gate_up, "int8", block=(1, 1, 0), hadamard=32)
    with pytest.raises(ValueError, match="x has hadamard=None, but gate_up has hadamard=32"):
        qk.moe(x, rotated, down, ids, weights)
    with pytest.raises(NotImplementedError, match="rotated weights need an 8-bit x"):
        qk.moe(x, gate_up, qk.quantize(down, "int8", block=(1, 1, 0), hadamard=32), ids, weights)
    with pytest.raises(ValueError, match=r"x has shape \[1, 70, 128\].*\[tokens, H\]"):
        qk.moe(x[None], gate_up, down, ids, weights)
    with pytest.raises(ValueError, match=r"expert_ids\[0, 0\] is 12, but there are 12 experts"):
        qk.moe(x, gate_up, down, torch.full_like(ids, 12), weights)
    with pytest.raises(ValueError, match="top_k is 129, but logits has 128 experts"):
        qk.route(x, 129)
    with pytest.raises(ValueError, match=r"logits has shape \[128\].*\[tokens, experts\]"):
        qk.route(x[0], 2)


def test_a_graph_replays_with_new_routing_and_reports_a_bad_id(gpu):
    x, gate_up, down, *_ = draw_layer(gpu)
    logits = torch.randn(len(x), len(down), device=gpu)

    def layer():
        return qk.moe(x, gate_up, down, *qk.route(logits, 3))

    layer()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        out = layer()
    for _ in range(3):
        logits.normal_()
        graph.replay()
        assert_identical(out, layer())

    ids, weights = qk.route(logits, 3)
    ids[5, 1] = len(down)
    assert qk.moe(x, gate_up, down, ids, weights).isnan().all(1).nonzero().tolist() == [[5]]
    with pytest.raises(ValueError, match="expert_ids"):
        qk.check_indices()
