"""int4, MX and NVFP4 against torchao and compressed-tensors."""

import pytest
import quantkernels as qk
import torch
from torch_reference import bytes_of


@pytest.fixture
def weight():
    return torch.randn(37, 256) * torch.rand(37, 1).add(0.2)


def assert_same_bytes(ours, theirs):
    assert torch.equal(bytes_of(ours), bytes_of(theirs))


@pytest.mark.parametrize(
    ("name", "element"), [("mxfp4", torch.float4_e2m1fn_x2), ("mxfp8", torch.float8_e4m3fn)]
)
@pytest.mark.parametrize(("rounding", "mode"), [("up", "RCEIL"), ("floor", "FLOOR")])
def test_torchao_mx(device, weight, name, element, rounding, mode):
    mx = pytest.importorskip("torchao.prototype.mx_formats.mx_tensor")
    x = weight.bfloat16()
    scales, codes = mx.to_mx(x, element, 32, mx.ScaleCalculationMode[mode])
    q = qk.quantize(x.to(device), name, scale_rounding=rounding)
    assert_same_bytes(q.scales, scales)
    assert_same_bytes(q.values, codes)
    assert_same_bytes(qk.dequantize(q), mx.to_dtype(codes, scales, element, 32, torch.float32))


def test_torchao_nvfp4(device, weight):
    nvfp4 = pytest.importorskip("torchao.prototype.mx_formats.nvfp4_tensor")
    whole = nvfp4.per_tensor_amax_to_scale(weight.abs().max())
    scales, codes = nvfp4.nvfp4_quantize(weight, 16, whole)
    q = qk.quantize(weight.to(device), "nvfp4")
    assert_same_bytes(q.tensor_scale, whole)
    assert_same_bytes(q.scales, scales)
    assert_same_bytes(q.values, codes)


@pytest.mark.parametrize("asymmetric", [False, True])
def test_torchao_int4(device, weight, asymmetric):
    ao = pytest.importorskip("torchao.quantization.quant_primitives")
    q = qk.quantize(weight.to(device), "int4", block=32, asymmetric=asymmetric).to("cpu")
    zero_points = q.zero_points if asymmetric else torch.zeros_like(q.scales, dtype=torch.int8)
    scaling = q.block, q.scales, zero_points, torch.int8, -8, 7
    want = ao.dequantize_affine(ao.quantize_affine(weight, *scaling), *scaling)
    assert torch.equal(qk.dequantize(q), want)


@pytest.mark.parametrize("asymmetric", [False, True])
def test_compressed_tensors_int4(device, weight, asymmetric):
    ct = pytest.importorskip("compressed_tensors.quantization")
    q = qk.quantize(weight.to(device), "int4", block=128, asymmetric=asymmetric).to("cpu")
    args = ct.QuantizationArgs(num_bits=4, symmetric=not asymmetric, group_size=128)
    want = ct.fake_quantize(weight, q.scales, q.zero_points, args)
    assert torch.equal(qk.dequantize(q), want)


def test_compressed_tensors_nvfp4(device, weight):
    ct = pytest.importorskip("compressed_tensors.quantization")
    helpers = pytest.importorskip("compressed_tensors.compressors.nvfp4.helpers")
    q = qk.quantize(weight.to(device), "nvfp4").to("cpu")
    args = ct.QuantizationArgs(num_bits=4, type="float", strategy="tensor_group", group_size=16)
    # Its global scale is the inverse of the tensor scale.
    codes = ct.quantize(weight, q.scales.float(), None, args, global_scale=1 / q.tensor_scale)
    want = qk.Quantized(
        helpers.pack_fp4_to_uint8(codes), q.scales, 16, "e2m1", tensor_scale=q.tensor_scale
    )
    assert torch.equal(qk.dequantize(q), qk.dequantize(want))
