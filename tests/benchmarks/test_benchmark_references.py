"""The benchmark's references give known answers, and notice wrong ones."""

import math

import pytest
import torch

from benchmarks.model import normal
from benchmarks.reference import attention, quantize

CPU = torch.device("cpu")


def qkv(queries=128, keys=256):
    sizes = ((queries, 4), (keys, 2), (keys, 2))
    return tuple(normal(2, *size, 16, device=CPU, seed=i) for i, size in enumerate(sizes))


def by_pytorch(q, k, v, causal):
    visible = torch.ones(q.shape[1], k.shape[1], dtype=torch.bool).tril(k.shape[1] - q.shape[1])
    out = torch.nn.functional.scaled_dot_product_attention(
        *(x.double().transpose(1, 2) for x in (q, k, v)),
        attn_mask=visible if causal else None,
        enable_gqa=True,
    )
    return out.transpose(1, 2)


@pytest.mark.parametrize("causal", [False, True])
def test_attention_agrees_with_pytorch_under_the_same_mask_only(causal):
    measure = attention.measure_against(qkv(), causal)
    assert measure((by_pytorch(*qkv(), causal),)) < 1e-12
    assert measure((by_pytorch(*qkv(), not causal),)) > 0.1


@pytest.mark.parametrize("block", [(0, 0, 0, 0), (1, 128, 1, 0)])
def test_attention_applies_each_blocks_scale(block):
    operands = [quantize.quantize(x, block) for x in qkv()]
    want = by_pytorch(*(quantize.dequantize(*operand, block) for operand in operands), False)
    values, scales = zip(*operands, strict=True)
    assert attention.measure_against((*values, *scales), False)((want,)) < 1e-6


def test_one_wrong_run_of_rows_is_not_averaged_away():
    out = by_pytorch(*qkv(), False)
    out[1, 64:, 2] *= 1.25
    assert attention.measure_against(qkv(), False)((out,)) == pytest.approx(0.25)


def test_a_large_problem_is_sampled_at_both_ends_and_searched_for_nan():
    inputs = qkv(queries=1024)
    runs = attention.sample_runs(2, 1024, 4)
    assert (runs[0], runs[-1]) == ((0, slice(0, 64), 0), (1, slice(960, 1024), 3))
    unsampled = next(r for h in range(4) if (r := (0, slice(64, 128), h)) not in runs)
    out = by_pytorch(*inputs, False)
    out[unsampled] = math.nan
    assert attention.measure_against(inputs, False)((out,)) == math.inf


def test_each_block_is_scaled_by_its_own_largest_value():
    x = torch.tensor([[448.0, 1, -896, 2], [3, 4, 6, 8]])
    values, scales = quantize.quantize(x, (2, 2))
    assert scales.tolist() == [[1, 2]]
    assert values.float().tolist() == [[448, 1, -448, 1], [3, 4, 3, 4]]


def test_hif8_codes():
    codes = {1: 0x08, 1.0625: 0x09, -0.5: 0x98, 56: 0x47, 45000: 0x6E, 2**-23: 0x01, -1e-9: 0}
    assert quantize.to_hif8(torch.tensor(list(codes))).tolist() == list(codes.values())
    hybrid = quantize.to_hif8(torch.tensor([15.0, 16.0]), hybrid=True)
    assert [quantize.hif8_magnitude(code) for code in hybrid.tolist()] == [15, 20]


def test_one_bit_of_one_output_counts():
    want = quantize.quantize(normal(2, 128, device=CPU), (1, 128))
    values, scales = (x.clone() for x in want)
    assert quantize.share_that_differs((values, scales), want) == 0
    scales.view(torch.int32)[0] ^= 1
    values.view(torch.uint8)[1, 5] ^= 1
    assert quantize.share_that_differs((values, scales), want) == 2 / 258
    assert quantize.share_that_differs((values.T, scales), want) == 1


def test_slack_forgives_a_tie_and_nothing_else():
    x = torch.tensor([[448, 17, 20]], dtype=torch.float64)

    def share(values, scale=1.0):
        got = torch.tensor([values]).to(torch.float8_e4m3fn), torch.tensor([[scale]])
        return quantize.share_out_of_reach(got, x, (1, 0), 1e-5)

    assert share([448.0, 16, 20]) == share([448.0, 18, 20]) == 0
    assert share([448.0, 16, 22]) == share([448.0, 16, 20], scale=1.001) == 1 / 4
    assert share([448.0, 16, 20], scale=math.nan) > 0
