"""GEMM with 4-bit and microscaled weights."""

import pytest
import quantkernels as qk
import torch
from torch_reference import assert_identical, relative_error

BF16, FP32 = torch.bfloat16, torch.float32
RECIPES = {
    "int4": ("int4", {"block": 128}),
    "asymmetric int4": ("int4", {"block": 32, "asymmetric": True, "scale_dtype": "fp16"}),
    "asymmetric int8": ("int8", {"block": 0, "asymmetric": True}),
    "mxfp4": ("mxfp4", {}),
    "nvfp4": ("nvfp4", {}),
    "mxfp8": ("mxfp8", {}),
}


def weights(recipe, *shape, device):
    """Off centre, with columns of many sizes."""
    name, options = RECIPES[recipe]
    sizes = torch.logspace(-1, 1, shape[-1], device=device)
    return qk.quantize((torch.randn(shape, device=device) + 0.3) * sizes, name, **options)


def product(x, w):
    return x.double() @ qk.dequantize(w).double().mT


@pytest.mark.parametrize("shape", [(1, 1100, 2880), (33, 72, 576), (300, 256, 1024)], ids=str)
@pytest.mark.parametrize("dtype", [BF16, torch.float16], ids=str)
@pytest.mark.parametrize("recipe", RECIPES)
def test_each_format(device, recipe, dtype, shape):
    m, n, k = shape
    x, w = torch.randn(m, k, dtype=dtype, device=device), weights(recipe, n, k, device=device)
    assert relative_error(qk.gemm(x, w, out_dtype=FP32), product(x, w)) < 4e-3
    assert qk.gemm(x, w).dtype == dtype


@pytest.mark.parametrize("recipe", ["int4", "asymmetric int4", "mxfp4", "nvfp4"])
@pytest.mark.parametrize(("name", "block"), [("int8", 0), ("e4m3", 128), ("mxfp8", None)])
def test_eight_bit_activations(device, recipe, name, block):
    x = qk.quantize(torch.randn(19, 320, device=device), name, block=block)
    w = weights(recipe, 72, 320, device=device)
    assert relative_error(qk.gemm(x, w, out_dtype=FP32), product(qk.dequantize(x), w)) < 1e-3


def test_the_last_block_may_be_short(device):
    ones = torch.full((8, 96), 0x11, dtype=torch.uint8, device=device)
    w = qk.Quantized(ones, torch.tensor([[1.0, 10.0]] * 8, device=device), (1, 128), "int4")
    out = qk.gemm(torch.ones(3, 192, dtype=BF16, device=device), w, out_dtype=FP32)
    assert (out == 128 + 640).all()


def test_experts_have_their_own_tensor_scales(device):
    sizes = torch.tensor([1e-3, 1, 1e3], device=device)[:, None, None]
    w = qk.quantize(torch.randn(3, 64, 96, device=device) * sizes, "nvfp4")
    x = torch.randn(60, 96, dtype=BF16, device=device)
    offsets = torch.tensor([0, 20, 40, 60], device=device)
    out = qk.gemm(x, w, group_offsets=offsets, out_dtype=FP32)
    for got, want in zip(out.split(20), product(x.view(3, 20, 96), w), strict=True):
        assert relative_error(got, want) < 4e-3


def test_a_shard_of_rows_and_columns_is_read_in_place(device):
    w = weights("asymmetric int4", 96, 256, device=device)
    parts = w.values[32:, 32:], w.scales[32:, 2:]
    shard = qk.Quantized(*parts, w.block, "int4", zero_points=w.zero_points[32:, 2:])
    x = torch.randn(20, 192, dtype=BF16, device=device)
    want = x.double() @ qk.dequantize(w)[32:, 64:].double().T
    assert relative_error(qk.gemm(x, shard, out_dtype=FP32), want) < 4e-3


def test_k_order_is_a_gather_of_the_activations(device):
    x, w = torch.randn(9, 384, dtype=BF16, device=device), weights("int4", 40, 384, device=device)
    order = torch.randperm(384, device=device)
    assert_identical(qk.gemm(x, w, k_order=order), qk.gemm(x[:, order], w))
    order[5] = 384
    with pytest.raises(ValueError, match="k_order"):
        qk.gemm(x, w, k_order=order)
        qk.check_indices()


@pytest.mark.parametrize("recipe", ["asymmetric int4", "mxfp4", "nvfp4"])
def test_it_compiles(device, recipe):
    x, w = torch.randn(9, 128, dtype=BF16, device=device), weights(recipe, 40, 128, device=device)
    compiled = torch.compile(lambda x, w: qk.gemm(x, w), backend="aot_eager", fullgraph=True)
    assert_identical(compiled(x, w), qk.gemm(x, w))


@pytest.mark.parametrize("shape", [(6, 64), (2, 3, 64)], ids=str)
def test_a_linear_layer_does_not_drop_its_inputs_zero_points(shape):
    linear = qk.nn.Linear(torch.randn(8, 64), dtype="int8")
    x = qk.quantize(torch.rand(shape), "int8", block=0, asymmetric=True)
    with pytest.raises(NotImplementedError, match="zero_points"):
        linear(x)


def test_a_scale_that_bf16_lacks_is_not_rounded_before_its_product(device):
    codes = torch.randint(256, (256, 512), dtype=torch.uint8, device=device)
    w = qk.Quantized(codes, torch.full((256, 32), 1.004, device=device), 32, "int4")
    x = torch.randn(300, 1024, dtype=BF16, device=device)
    assert relative_error(qk.gemm(x, w, out_dtype=FP32), product(x, w)) < 4e-3
