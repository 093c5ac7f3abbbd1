import math

import pytest
import quantkernels as qk
import torch

X = torch.ones(4, 8)
HEADS = torch.ones(1, 4, 2, 8)
ONE = torch.ones(())
CODES = X.to(torch.float8_e4m3fn)
STARTS = torch.tensor([0, 4], dtype=torch.int32)


def quantize(**options):
    return lambda: qk.quantize(**{"x": X, "dtype": "e4m3", **options})


def quant_max(**options):
    return lambda: qk.quant_max(**{"x": X, "multiplier": ONE, "dtype": "e4m3", **options})


def attention(**options):
    return lambda: qk.attention(**{"q": HEADS, "k": HEADS, "v": HEADS, **options})


def update(**options):
    tensors = {"history": torch.ones(2, 3), "multipliers": torch.ones(2)}
    return lambda: qk.update_multipliers(**{**tensors, "dtype": "e4m3", **options})


def retyped():
    q = qk.quantize(X, "e4m3")
    q.values = q.values.view(torch.float8_e5m2)
    return q


INVALID = {
    "quantize: x is of type list": quantize(x=[1.0]),
    "quantize: x has 9 axes": quantize(x=torch.ones([1] * 9)),
    "dtype is 'fp8'; use one of e4m3, e5m2,": quantize(dtype="fp8"),
    "dtype is torch.uint8": quantize(dtype=torch.uint8),
    "block is (1, 1, 128), but the tensor has 2 axes": quantize(block=(1, 1, 128)),
    "block is (1, -1)": quantize(block=(1, -1)),
    "block is (1, 2.5)": quantize(block=(1, 2.5)),
    "block is '128'": quantize(block="128"),
    "scales has shape [3, 1], but output [4, 8] in blocks of [1, 0] needs [4, 1]": quantize(
        block=(1, 0), scale=torch.ones(3, 1)
    ),
    "scale is 0; use a positive": quantize(scale=0),
    "scale is on meta, but x is on cpu": quantize(scale=ONE.to("meta")),
    "pow2 is set, but this call computes no scales": quantize(scale=ONE, pow2=True),
    "pow2 is 'no'": quantize(pow2="no"),
    "max_value is 0": quantize(max_value=0),
    "max_value is nan": quantize(max_value=math.nan),
    "rounding is 'up'; use one of nearest_even, nearest_away, hybrid": quantize(rounding="up"),
    "rounding is hybrid, which e4m3 does not have": quantize(rounding="hybrid"),
    "activation is 'relu'": quantize(activation="relu"),
    "up is given, but activation is none": quantize(up=X),
    "up has shape [8, 4]": quantize(up=X.T, activation="silu"),
    "scale_strides is (1,), but x has 2 axes": quantize(scale_strides=(1,)),
    "scale_strides lays out computed scales": quantize(scale=ONE, scale_strides=(1, 1)),
    "which overlap": quantize(block=(1, 4), scale_strides=(1, 1)),
    "cu_seqlens is of type list": quantize(cu_seqlens=[0, 4]),
    "cu_seqlens is empty": quantize(block=(2, 0), cu_seqlens=STARTS[:0]),
    "has no two axes to swap": lambda: qk.quantize_with_transpose(X[0], "e4m3"),
    "give both scale and transposed_scale": lambda: qk.quantize_with_transpose(
        X, "e4m3", block=(1, 0), scale=torch.ones(4, 1)
    ),
    "multiplier has shape [2], but must hold one value": quant_max(multiplier=torch.ones(2)),
    "multiplier is of type NoneType": quant_max(multiplier=None),
    "accumulate_amax is set, but amax_out is missing": quant_max(accumulate_amax=True),
    "overlaps": quant_max(amax_out=ONE),
    "amax_out requires grad": quant_max(amax_out=torch.ones((), requires_grad=True)),
    "amax_out is a negated view": quant_max(amax_out=torch._neg_view(torch.ones(()))),
    "margin is 17": update(margin=17),
    "margin is 0.5": update(margin=0.5),
    "multipliers has shape [3]": update(multipliers=torch.ones(3)),
    "attention: k is of type ndarray": attention(k=HEADS.numpy()),
    "attention: v is on meta, but q is on cpu": attention(v=HEADS.to("meta")),
    "q has shape [4, 2, 8], but needs the 4 axes": attention(q=HEADS[0]),
    "v has shape [], but needs the 4 axes": attention(v=ONE),
    "q has 3 heads, which is not a multiple of k's 2": attention(q=torch.ones(1, 4, 3, 8)),
    "softmax_scale is tensor(1.)": attention(softmax_scale=ONE),
    "softmax_scale is inf": attention(softmax_scale=math.inf),
    "mask_alignment is 'left'": attention(mask_alignment="left"),
    "window is 128; use (left, right)": attention(window=128),
    "window[1] is None": attention(window=(128, None)),
    "window_left is -2": attention(window=(-2, 0)),
    "softcap is -1": attention(softcap=-1),
    "max_seqlen_q is tensor(4)": attention(max_seqlen_q=torch.tensor(4)),
    "max_seqlen_k is 18446744073709551616": attention(max_seqlen_k=2**64),
    "kv_lengths is of type list": attention(kv_lengths=[4]),
    "kv_lengths[0] is 5; use 0 to 4": attention(kv_lengths=torch.tensor([5])),
    "page_table is given without kv_lengths": attention(page_table=STARTS[None]),
    "sinks is on meta, but q is on cpu": attention(sinks=torch.ones(2, device="meta")),
    "bias has shape [4, 8], which does not broadcast": attention(bias=X),
    "q has shape [1, 4, 2, 8], but needs the 3 axes": attention(cu_seqlens_q=STARTS),
    "batch_invariant is 'yes'": attention(batch_invariant="yes"),
    "out_scale is given, but the output is torch.float32": attention(out_scale=1.0),
    "out_scale has shape [3]": attention(out_dtype="int8", out_scale=torch.ones(3)),
    "out_dtype is torch.float16, but out is torch.float32": attention(
        out=HEADS.clone(), out_dtype="fp16"
    ),
    "out has shape [4, 8]": attention(out=X.clone()),
    "out is given, but an input requires grad": attention(
        out=HEADS.clone(), sinks=torch.ones(2, requires_grad=True)
    ),
    "out_dtype is 'half'": attention(out_dtype="half"),
    "Quantized: scales is of type float": lambda: qk.Quantized(CODES, 1.0, None),
    "Quantized: values is torch.float32": lambda: qk.Quantized(X, ONE, None),
    "values is torch.float8_e4m3fn, but dtype is e5m2": lambda: qk.Quantized(
        CODES, ONE, None, "e5m2"
    ),
    "torch.float16 is no device": lambda: qk.Quantized(CODES, ONE, None).to(torch.float16),
    "q.values is torch.float8_e5m2, but q.dtype is e4m3": lambda: qk.dequantize(retyped()),
}

UNSUPPORTED = {
    "input is fp64; use one of fp32, fp16, bf16": quantize(x=X.double()),
    "input is e4m3; use one of": quantize(x=CODES),
    "x is torch.complex64": quantize(x=X.cfloat().conj()),
    "x is torch.int16": quant_max(x=X.short()),
    "x is not dense": quantize(x=X.to_sparse()),
    "up is not dense": quantize(activation="silu", up=X.to_sparse()),
    "multiplier is fp16; use fp32": quant_max(multiplier=ONE.half()),
    "cu_seqlens is fp32; use int32": quantize(cu_seqlens=STARTS.float()),
    "q, k and v are fp32, fp16 and fp32": attention(k=HEADS.half()),
    "out is fp64": attention(out_dtype=torch.float64),
    "a is packed": lambda: qk.gemm(qk.quantize(X, "e4m3", cu_seqlens=STARTS), CODES),
    "bias is int8; use one of fp32, fp16, bf16, boolean": attention(bias=torch.ones(4, 4).char()),
    "out is e5m2": attention(out_dtype=torch.float8_e5m2),
    "q is torch.uint8": lambda: qk.dequantize(CODES.view(torch.uint8)),
}


@pytest.mark.parametrize(("message", "call"), INVALID.items(), ids=INVALID)
def test_invalid(message, call):
    with pytest.raises(ValueError) as raised:
        call()
    assert message in str(raised.value)


@pytest.mark.parametrize(("message", "call"), UNSUPPORTED.items(), ids=UNSUPPORTED)
def test_unsupported(message, call):
    with pytest.raises(NotImplementedError) as raised:
        call()
    assert message in str(raised.value)


def test_a_refused_call_writes_nothing(device):
    history, multipliers = torch.ones(2, 3, device=device), torch.ones(2, device=device)
    with pytest.raises(ValueError, match="margin"):
        qk.update_multipliers(history, multipliers, "e4m3", margin=17)
    assert (history == 1).all() and (multipliers == 1).all()


def test_mixed_devices(gpu):
    with pytest.raises(ValueError, match="multiplier is on cpu, but x is on cuda:0"):
        qk.quant_max(X.to(gpu), ONE, "e4m3")
    with pytest.raises(
        ValueError, match=r"q\.scales is on cpu, but the tensors before it are on cuda"
    ):
        torch.ops.quantkernels.dequantize(CODES.to(gpu), ONE, [0, 0], "e4m3", X.to(gpu), None)
