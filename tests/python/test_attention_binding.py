import pytest
import quantkernels as qk
import torch
import torch_reference as reference
from torch_reference import TOKEN_BLOCK, assert_identical, relative_error

# How to make an operand, the default output type, and the error bound.
MODES = {
    "fp16": (lambda x: x.half(), torch.float16, 3e-3),
    "bf16": (lambda x: x.bfloat16(), torch.bfloat16, 3e-3),
    "e4m3": (lambda x: x.to(torch.float8_e4m3fn), torch.bfloat16, 4e-2),
    "pertensor": (lambda x: qk.quantize(x, "e4m3"), torch.bfloat16, 4e-2),
    "perhead": (lambda x: qk.quantize(x, "e4m3", block=(0, 0, 1, 0)), torch.bfloat16, 4e-2),
    "blockscale": (lambda x: qk.quantize(x, "e4m3", block=TOKEN_BLOCK), torch.bfloat16, 4e-2),
}


def operands(mode, device, value_size=64):
    shapes = [(2, 70, 4, 64), (2, 200, 2, 64), (2, 200, 2, value_size)]
    return [MODES[mode][0](torch.randn(shape, device=device)) for shape in shapes]


@pytest.mark.parametrize("mode", MODES)
def test_types_and_scales(device, mode):
    _, default_type, bound = MODES[mode]
    q, k, v = operands(mode, device)
    out = qk.attention(q, k, v, out_dtype="fp32")
    assert out.dtype == torch.float32 and out.device == device
    want, narrow = reference.attention(q, k, v)[0], qk.attention(q, k, v)
    assert relative_error(out, want) < bound
    if device.type == "cpu" and default_type == torch.bfloat16:  # It may multiply in bf16 then.
        assert narrow.dtype == default_type and relative_error(narrow, want) < 3e-3
    else:
        assert_identical(narrow, out.to(default_type))


def test_fp32(device):
    q, k, v = torch.randn(3, 1, 50, 2, 32, device=device)
    assert relative_error(qk.attention(q, k, v), reference.attention(q, k, v)[0]) < 1e-5


@pytest.mark.parametrize(
    ("options", "diagonal"),
    [
        ({"causal": True}, 130),
        ({"causal": True, "mask_alignment": "top_left"}, 0),
        ({"softmax_scale": 0.05}, None),
        ({"softmax_scale": 0}, None),
    ],
)
def test_options(device, options, diagonal):
    q, k, v = operands("bf16", device, value_size=32)
    out, lse = qk.attention(q, k, v, out_dtype=torch.float32, return_lse=True, **options)
    want, want_lse = reference.attention(q, k, v, diagonal, options.get("softmax_scale"))
    assert relative_error(out, want) < 3e-3
    torch.testing.assert_close(lse.cpu().double(), want_lse, rtol=0, atol=2e-2)


def test_no_queries_and_no_keys(device):
    some = torch.randn(1, 3, 2, 64, device=device).bfloat16()
    assert qk.attention(some[:, :0], some, some).shape == (1, 0, 2, 64)
    assert_identical(qk.attention(some, some[:, :0], some[:, :0]), torch.zeros_like(some))
