import io
import math
import random

import pytest
import quantkernels as qk
import torch
import torch_reference as reference
from torch.nn.functional import gelu, silu
from torch_reference import TYPES, assert_identical, real


@pytest.mark.parametrize("name", TYPES)
@pytest.mark.parametrize("block", [(0, 0), (1, 0), (0, 1), (1, 128), (128, 128), (3, 7)])
def test_formats_and_blocks(device, name, block):
    x = torch.randn(130, 300, device=device).bfloat16()
    q = qk.quantize(x, name, block=block)
    assert_identical(q, reference.quantize(x, name, block))
    assert_identical(qk.dequantize(q), real(q).float())
    assert q.device == q.scales.device == device


@pytest.mark.parametrize("seed", range(20))
def test_random_ranks_blocks_and_strides(device, seed):
    pick = random.Random(seed)
    rank = pick.randint(1, 5)
    input_type = pick.choice([torch.float32, torch.float16, torch.bfloat16])
    x = torch.randn([pick.randint(2, 9) for _ in range(rank)], device=device).to(input_type)
    x = x.permute(pick.sample(range(rank), rank))
    x = x[tuple(slice(pick.randint(0, 1), None, pick.randint(1, 2)) for _ in range(rank))]
    block = tuple(pick.randint(0, 4) for _ in range(rank))
    name = pick.choice(list(TYPES))
    assert_identical(qk.quantize(x, TYPES[name], block=block), reference.quantize(x, name, block))


@pytest.mark.parametrize("options", [{"pow2": True}, {"max_value": 100}])
def test_scale_rules(device, options):
    x = torch.randn(9, 256, device=device)
    got = qk.quantize(x, "e4m3", block=(1, 128), **options)
    assert_identical(got, reference.quantize(x, "e4m3", (1, 128), **options))


@pytest.mark.parametrize(
    ("rounding", "want"),
    [(None, [1.125, 16]), ("nearest_away", [1.125, 16]), ("Hybrid", [1.125, 20])],
)
def test_hif8_roundings(device, rounding, want):
    x = torch.tensor([1.0625, 16], device=device)
    q = qk.quantize(x, "HiF8", scale=1.0, rounding=rounding)
    assert (q.dtype, q.values.dtype) == ("hif8", torch.uint8)
    assert qk.dequantize(q).tolist() == want
    assert_identical(qk.quant_max(x, 1.0, "hif8", rounding=rounding)[0], q.values)


def test_nan_to_zero(device):
    x = torch.tensor([math.nan, 1], device=device)
    assert qk.dequantize(qk.quantize(x, "e4m3", scale=1))[0].isnan()
    assert qk.dequantize(qk.quantize(x, "e4m3", scale=1, nan_to_zero=True)).tolist() == [0, 1]
    assert qk.dequantize(qk.quant_max(x, 2, "e4m3", nan_to_zero=True)[0]).tolist() == [0, 2]


def test_a_given_scale_is_shared_and_gets_full_rank(device):
    x, scale = torch.randn(4, 6, device=device), torch.tensor(0.25, device=device)
    q = qk.quantize(x, "e5m2", scale=scale)
    assert_identical(q.values, reference.cast(x.cpu() * 4, "e5m2"))
    assert q.scales.shape == (1, 1) and q.scales.data_ptr() == scale.data_ptr()


def test_scales_in_another_layout(device):
    x = torch.randn(5, 384, device=device)
    q = qk.quantize(x, "e4m3", block=(1, 128), scale_strides=(1, 8))
    assert q.scales.stride() == (1, 8)
    assert_identical(q, reference.quantize(x, "e4m3", (1, 128)))


@pytest.mark.parametrize(
    ("block", "want"), [(None, (0, 0, 0)), (4, (1, 1, 4)), ([2, 0], (1, 2, 0)), ((), (1, 1, 1))]
)
def test_a_block_reads_back_at_full_rank(block, want):
    x = torch.randn(2, 3, 8)
    assert_identical(qk.quantize(x, "int8", block=block), reference.quantize(x, "int8", want))


def test_scalars_and_empty_tensors(device):
    assert qk.dequantize(qk.quantize(torch.tensor(7.0, device=device), "e4m3")).item() == 7
    q = qk.quantize(torch.empty(0, 300, device=device), "e4m3", block=(1, 128))
    assert q.scales.shape == (0, 3) and qk.dequantize(q, "bf16").shape == (0, 300)
    assert qk.quantize(torch.empty(0, device=device), "e4m3").scales.tolist() == [1]


@pytest.mark.parametrize(
    ("activation", "function"),
    [("silu", silu), ("gelu", gelu), ("gelu_tanh", lambda x: gelu(x, approximate="tanh"))],
)
def test_gate(device, activation, function):
    gate, up = torch.randn(64, 512, device=device).chunk(2, -1)
    q = qk.quantize(gate, "e4m3", block=(1, 128), activation=activation, up=up)
    want = reference.quantize(function(real(gate)) * real(up), "e4m3", (1, 128))
    torch.testing.assert_close(q.scales.cpu(), want.scales, rtol=1e-5, atol=0)
    assert reference.relative_error(real(q), real(want)) < 3e-3


@pytest.mark.parametrize("index_type", [torch.int32, torch.int64])
def test_packed_blocks_restart_at_each_sequence(device, index_type):
    starts = [0, 5, 5, 200, 330]
    x = torch.randn(330, 2, 64, device=device)
    cu_seqlens = torch.tensor(starts, dtype=index_type, device=device)
    q = qk.quantize(x, "e4m3", block=(128, 1, 0), cu_seqlens=cu_seqlens)
    assert q.scales.shape == (330 // 128 + 4, 2, 1)
    back = qk.dequantize(q)
    for i in (0, 2, 3):
        tokens, row = slice(starts[i], starts[i + 1]), starts[i] // 128 + i
        want = reference.quantize(x[tokens], "e4m3", (128, 1, 0))
        assert_identical(q.scales[row : row + len(want.scales)], want.scales)
        assert_identical(back[tokens], real(want).float())


@pytest.mark.parametrize("start", [2**32 + 2, 2 - 2**32])
def test_an_int64_start_does_not_wrap_into_range(start):
    with pytest.raises(ValueError, match=r"cu_seqlens\[1\] is -?\d{10}; use 0 to 3"):
        qk.quantize(torch.ones(3, 1), "e4m3", block=(0, 0), cu_seqlens=torch.tensor([0, start, 3]))


def test_packed_scales_per_sequence_and_per_tensor(device):
    x = torch.tensor([[1.0], [2], [4]], device=device) * 448
    cu_seqlens = torch.tensor([0, 2, 3], dtype=torch.int32, device=device)
    for block, want in [((0, 0), [[2], [4]]), (None, [[4]])]:
        q = qk.quantize(x, "e4m3", block=block, cu_seqlens=cu_seqlens)
        assert q.scales.tolist() == want
        assert_identical(qk.dequantize(q), x)


@pytest.mark.parametrize(
    ("block", "transposed_block"),
    [((0, 0, 0), None), ((1, 1, 128), None), ((1, 128, 128), None), ((1, 1, 0), (1, 0, 1))],
)
def test_transposed_copy(device, block, transposed_block):
    x = torch.randn(2, 130, 260, device=device).half()
    q, copy = qk.quantize_with_transpose(x, "e5m2", block=block, transposed_block=transposed_block)
    assert_identical(q, reference.quantize(x, "e5m2", block))
    assert_identical(copy, reference.quantize(x.mT, "e5m2", transposed_block or block))
    assert copy.values.is_contiguous()


def test_transposed_copy_with_given_scales_and_with_strides(device):
    x = torch.randn(6, 10, device=device)
    want = [reference.quantize(matrix, "e4m3", (1, 4)).to(device) for matrix in (x, x.T)]
    given = {"scale": want[0].scales, "transposed_scale": want[1].scales}
    assert_identical(list(qk.quantize_with_transpose(x, "e4m3", block=4, **given)), want)
    got = qk.quantize_with_transpose(x, "e4m3", block=4, transposed_scale_strides=(1, 12))
    assert_identical(list(got), want)
    assert got[1].scales.stride() == (1, 12)


@pytest.mark.parametrize("name", TYPES)
def test_quant_max(device, name):
    x = torch.randn(3, 70, 130, device=device).bfloat16()
    multiplier = torch.tensor([100.0], device=device)
    values, amax = reference.cast(x.cpu().float() * 100, name), x.float().abs().max()
    assert_identical(qk.quant_max(x, multiplier, name), (values, amax))
    assert_identical(qk.quant_max_with_transpose(x, multiplier, name), (values, values.mT, amax))


def test_amax_in_the_inputs_type(device):
    """A GPU needs workspace for this."""
    x = torch.randn(1000, 512, device=device).bfloat16()
    amax = torch.full((), math.nan, dtype=torch.bfloat16, device=device)
    assert qk.quant_max(x, 1.0, "e4m3", amax_out=amax)[1] is amax
    assert_identical(amax, x.abs().max())


def test_a_step_of_delayed_scaling(device):
    history = torch.tensor([[0, 1.0, 0], [0, 14, 0]], device=device)
    multipliers, scales = torch.tensor([2.0, 8], device=device), torch.zeros(2, device=device)
    for i, largest in [(0, 7.0), (0, 3.5), (1, 2.0)]:
        x = torch.tensor([1, -largest], device=device)
        outputs = {"amax_out": history[i, 0], "scale_out": scales[i]}
        qk.quant_max(x, multipliers[i], "e4m3", accumulate_amax=True, **outputs)
    assert history[:, 0].tolist() == [7, 2] and scales.tolist() == [1 / 2, 1 / 8]

    qk.update_multipliers(history, multipliers, "e4m3", margin=1, scales_out=scales)
    assert multipliers.tolist() == [32, 16] and scales.tolist() == [1 / 32, 1 / 16]
    assert history.tolist() == [[0, 7, 1], [0, 2, 14]]
    max_values = torch.tensor([14.0, 56], device=device)
    qk.update_multipliers(history, multipliers, "e4m3", max_values=max_values)
    assert multipliers.tolist() == [2, 4]


def test_quantized_from_codes():
    q = qk.Quantized(
        torch.tensor([[0x38, 0xC0]], dtype=torch.uint8), torch.tensor([[3.0]]), None, "E4M3"
    )
    assert (q.dtype, q.block, q.values.dtype) == ("e4m3", (0, 0), torch.float8_e4m3fn)
    assert qk.dequantize(q).tolist() == [[3, -6]]
    assert repr(q) == "Quantized(e4m3, shape=(1, 2), block=(0, 0), device=cpu)"


def test_quantized_is_saved_and_loaded():
    q, file = qk.quantize(torch.randn(4, 8), "hif8", block=4), io.BytesIO()
    torch.save(q, file)
    file.seek(0)
    assert_identical(torch.load(file, weights_only=True), q)


def test_tokens_outside_every_sequence_are_zero(poisoned):
    starts = torch.tensor([0, 3, 5], dtype=torch.int32)
    q = qk.quantize(torch.ones(9, 2, 64), "e4m3", block=(128, 1, 0), cu_seqlens=starts)
    back = qk.dequantize(q)
    assert (back[:5] == 1).all() and (back[5:] == 0).all()
    assert (q.values[5:].view(torch.uint8) == 0).all()
