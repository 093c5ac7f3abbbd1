"""quantize and dequantize for int4, MX and NVFP4."""

import io
import math

import ml_dtypes
import numpy as np
import pytest
import quantkernels as qk
import torch
from torch.utils import _pytree as pytree
from torch_reference import assert_identical

E4M3, E8M0 = torch.float8_e4m3fn, torch.float8_e8m0fnu
RECIPES = [
    ("int4", {"block": 128}),
    ("int4", {"block": 32, "asymmetric": True, "scale_dtype": "bf16"}),
    ("int8", {"block": 0, "asymmetric": True}),
    ("mxfp4", {"scale_rounding": "floor"}),
    ("mxfp8", {}),
    ("nvfp4", {}),
    ("nvfp4", {"tensor_scale": 0.01}),
]
each_recipe = pytest.mark.parametrize(("name", "options"), RECIPES, ids=str)


def as_bytes(rows, device):
    return torch.tensor(rows, dtype=torch.uint8, device=device)


def varied(*shape, device):
    sizes = (3 * torch.randn(*shape[:-1], 1, device=device)).exp()
    return (torch.randn(shape, device=device) * sizes).bfloat16()


def in_groups(x, size):
    return x.float().cpu().numpy().reshape(*x.shape[:-1], -1, size)


def assert_dequantizes_to(q, want):
    np.testing.assert_array_equal(qk.dequantize(q).cpu().numpy(), want.reshape(q.shape))


def test_every_e2m1_code_with_the_even_index_in_the_low_nibble(device):
    values = as_bytes([0x10, 0x32, 0x54, 0x76, 0x98, 0xBA, 0xDC, 0xFE], device)
    got = qk.dequantize(qk.Quantized(values, torch.ones(1, device=device), (0,), "e2m1"))
    assert got.tolist() == [sign * x for sign in (1, -1) for x in (0, 0.5, 1, 1.5, 2, 3, 4, 6)]


def test_e8m0_scales_at_their_ends(device):
    scales = as_bytes([[0], [134], [255]], device).view(E8M0)
    got = qk.dequantize(qk.Quantized(as_bytes([[0x66] * 16] * 3, device), scales, 32, "e2m1"))
    assert got[:2, 0].tolist() == [2.0**-125, 512]
    assert got[2].isnan().all()


def test_int4_is_twos_complement_less_its_zero_point(device):
    scales = torch.tensor([[0.5]], device=device)
    zero_points = torch.tensor([[-8]], dtype=torch.int8, device=device)
    q = qk.Quantized(as_bytes([[0x78, 0x0F]], device), scales, 0, "int4", zero_points=zero_points)
    assert qk.dequantize(q).tolist() == [[0, 7.5, 3.5, 4]]


@pytest.mark.parametrize(("rounding", "want"), [(None, 8), ("up", 8), ("Floor", 6)])
def test_mx_scales_round_up_unless_asked(device, rounding, want):
    q = qk.quantize(torch.full((1, 32), 7.5, device=device), "mxfp4", scale_rounding=rounding)
    assert qk.dequantize(q).unique().tolist() == [want]


@pytest.mark.parametrize(
    ("name", "element", "largest"),
    [("mxfp4", ml_dtypes.float4_e2m1fn, 6), ("mxfp8", ml_dtypes.float8_e4m3fn, 448)],
)
def test_mx_against_ml_dtypes(device, name, element, largest):
    x = varied(37, 2880, device=device)
    groups = in_groups(x, 32).astype(np.float64)
    scales = 2 ** np.ceil(np.log2(np.abs(groups).max(-1, keepdims=True) / largest))
    codes = (groups / scales).astype(np.float32).astype(element)
    q = qk.quantize(x, name)
    assert (q.block, q.scales.dtype, q.scales.shape) == ((1, 32), E8M0, (37, 90))
    assert_dequantizes_to(q, codes.astype(np.float64) * scales)


def test_nvfp4_against_ml_dtypes_with_a_tensor_scale_for_each_matrix(device):
    x = varied(3, 9, 160, device=device)
    groups = in_groups(x, 16)
    whole = np.abs(groups).max((1, 2, 3), keepdims=True) / np.float32(2688)
    wanted = np.abs(groups).max(-1, keepdims=True) / (6 * whole)
    scales = wanted.clip(2**-9, 448).astype(ml_dtypes.float8_e4m3fn).astype(np.float32)
    codes = (groups * (1 / (scales * whole))).astype(ml_dtypes.float4_e2m1fn)
    q = qk.quantize(x, "nvfp4")
    assert (q.scales.dtype, q.tensor_scale.shape) == (E4M3, (3,))
    assert_dequantizes_to(q, codes.astype(np.float32) * scales * whole)


@pytest.mark.parametrize(
    ("name", "stored"), [("fp32", np.float32), ("fp16", np.float16), ("bf16", ml_dtypes.bfloat16)]
)
def test_asymmetric_int4_is_cast_against_the_stored_scale(device, name, stored):
    x = torch.randn(37, 256, device=device) + 1
    groups = in_groups(x, 64)
    low, high = groups.min(-1, keepdims=True).clip(max=0), groups.max(-1, keepdims=True).clip(0)
    scales = ((high - low) / 15).astype(stored).astype(np.float32)
    zero_points = np.rint(-low / scales) - 8
    codes = (np.rint(groups * (1 / scales)) + zero_points).clip(-8, 7)
    q = qk.quantize(x, "int4", block=64, asymmetric=True, scale_dtype=name)
    np.testing.assert_array_equal(q.zero_points.cpu().numpy(), zero_points[..., 0])
    assert_dequantizes_to(q, (codes - zero_points) * scales)


def test_the_last_group_may_be_short(device):
    x = torch.cat([torch.full((2, 128), 7.0), torch.full((2, 64), -70.0)], 1).to(device)
    q = qk.quantize(x, "int4", block=128)
    assert q.scales.tolist() == [[1, 10]] * 2
    assert torch.equal(qk.dequantize(q), x)


@each_recipe
def test_zeros_stay_and_a_fault_shows_in_its_own_block_alone(device, name, options):
    x = torch.randn(4, 128, device=device)
    x[0], x[1, 40], x[2, 7] = 0, math.nan, -math.inf
    got = qk.dequantize(qk.quantize(x, name, **options))
    assert not got[0].any()
    assert got[1, 32:48].isnan().all()
    assert got[2, :16].isnan().all()
    assert (got[3] - x[3]).norm() < 0.2 * x[3].norm()


@each_recipe
def test_its_own_scales_give_the_same_codes(device, name, options):
    x = varied(2, 5, 256, device=device)
    q = qk.quantize(x, name, **options)
    given = {"scale": q.scales, "zero_points": q.zero_points, "tensor_scale": q.tensor_scale}
    again = qk.quantize(x, q.dtype, block=q.block, **given)
    assert_identical(again, q)
    assert again.scales.data_ptr() == q.scales.data_ptr()


@each_recipe
@pytest.mark.usefixtures("poisoned")
def test_strides_change_nothing(device, name, options):
    x = varied(256, 6, device=device).T[::2]
    want = qk.quantize(x.contiguous(), name, **options)
    got = qk.quantize(x, name, scale_strides=(1, 4), **options)
    assert_identical(got, want)
    assert_identical(qk.dequantize(got, "bf16"), qk.dequantize(want).bfloat16())


@each_recipe
@pytest.mark.parametrize("shape", [(0, 64), (3, 0), (0, 3, 64), (64,)], ids=str)
def test_empty_tensors_and_vectors(device, name, options, shape):
    q = qk.quantize(torch.zeros(shape, device=device), name, **options)
    assert torch.equal(qk.dequantize(q), torch.zeros(shape, device=device))


@pytest.mark.parametrize("scale_type", [torch.float16, torch.bfloat16, E4M3, E8M0], ids=str)
def test_8_bit_weights_with_narrow_scales_in_square_blocks(device, scale_type):
    values = torch.randn(130, 300, device=device).to(E4M3)
    scales = (torch.rand(2, 3, device=device) + 0.3).to(scale_type)
    want = qk.dequantize(qk.Quantized(values, scales.float(), (128, 128)))
    assert_identical(qk.dequantize(qk.Quantized(values, scales, (128, 128))), want)


@each_recipe
def test_an_operand_is_saved_flattened_and_moved(device, name, options):
    q = qk.quantize(varied(2, 5, 256, device=device), name, **options)
    file = io.BytesIO()
    torch.save(q, file)
    file.seek(0)
    assert_identical(torch.load(file), q)
    assert_identical(pytree.tree_unflatten(*pytree.tree_flatten(q)), q)
    assert_identical(qk.dequantize(q.to("cpu")), qk.dequantize(q))
    assert all(part.is_meta for part in pytree.tree_leaves(q.to("meta")))


@each_recipe
def test_compiled(device, name, options):
    def round_trip(x):
        q = qk.quantize(x, name, **options)
        return q, qk.dequantize(q, x.dtype)

    torch.compiler.reset()
    compiled = torch.compile(round_trip, fullgraph=True)
    for rows in 5, 7:  # The second is compiled for any number.
        x = varied(2, rows, 256, device=device)
        assert_identical(compiled(x), round_trip(x))


def test_there_is_no_backward():
    q = qk.quantize(torch.ones(2, 32, requires_grad=True), "nvfp4")
    with pytest.raises(NotImplementedError, match="quantize"):
        qk.dequantize(q).sum().backward()


ONES = torch.ones(4, 2)


@pytest.mark.parametrize(
    ("name", "options", "fragment"),
    [
        ("int4", {}, "block is missing"),
        ("int4", {"block": 33}, "even"),
        ("int4", {"block": (2, 32)}, "within a row"),
        ("mxfp4", {"block": 16}, "blocks of 32"),
        ("mxfp4", {"asymmetric": True}, "zero_points"),
        ("mxfp4", {"scale_rounding": "nearest"}, "up, floor"),
        ("nvfp4", {"scale_rounding": "floor"}, "e8m0"),
        ("e4m3", {"scale_rounding": "floor"}, "e8m0"),
        ("e5m2", {"block": 32, "scale_dtype": "e8m0"}, "fp32 scales alone"),
        ("int4", {"block": 32, "scale_dtype": torch.int8}, "scale_dtype"),
        ("int4", {"block": 32, "scale": ONES, "scale_dtype": "fp16"}, "give one"),
        ("int4", {"block": 32, "scale": ONES, "asymmetric": True}, "zero_points is not"),
        ("int4", {"block": 32, "zero_points": ONES.char()}, "scale is not"),
        ("int4", {"block": 32, "scale": ONES, "zero_points": ONES.byte()}, "torch.int8"),
        ("nvfp4", {"scale": torch.ones(4, 4)}, "tensor_scale is not"),
        ("nvfp4", {"tensor_scale": 0}, "tensor_scale"),
        ("nvfp4", {"tensor_scale": torch.ones(4)}, "tensor_scale has shape"),
        ("mxfp4", {"hadamard": 32}, "hadamard"),
        ("mxfp8", {"activation": "silu"}, "activation"),
        ("mxfp8", {"cu_seqlens": torch.tensor([0, 4])}, "cu_seqlens"),
    ],
    ids=str,
)
def test_a_bad_option_is_named(name, options, fragment):
    with pytest.raises((ValueError, NotImplementedError), match=fragment):
        qk.quantize(torch.ones(4, 64), name, **options)


def test_an_odd_row_is_refused():
    with pytest.raises(ValueError, match="even size"):
        qk.quantize(torch.ones(4, 63), "mxfp4")
