"""What the operations compute, in plain PyTorch on the CPU."""

import math

import quantkernels as qk
import torch
from torch.utils import _pytree as pytree

TYPES = {
    "e4m3": torch.float8_e4m3fn,
    "e5m2": torch.float8_e5m2,
    "e4m3fnuz": torch.float8_e4m3fnuz,
    "e5m2fnuz": torch.float8_e5m2fnuz,
    "int8": torch.int8,
}
LARGEST = {"e4m3": 448, "e5m2": 57344, "e4m3fnuz": 240, "e5m2fnuz": 57344, "int8": 127}
TOKEN_BLOCK = (1, 128, 1, 0)


def cast(x, name):
    if name == "int8":
        return x.round().clamp(-128, 127).to(torch.int8)
    return x.clamp(-LARGEST[name], LARGEST[name]).to(TYPES[name])


def spread(scales, shape, block):
    for axis, size in enumerate(block):
        if size:
            scales = scales.repeat_interleave(size, axis).narrow(axis, 0, shape[axis])
    return scales


def quantize(x, name, block, max_value=None, pow2=False):
    x = x.cpu().float()
    amax = x.abs()
    for axis, size in enumerate(block):
        parts = amax.split(size or x.shape[axis], axis)
        amax = torch.cat([part.amax(axis, keepdim=True) for part in parts], axis)
    scales = amax / torch.full_like(amax, max_value or LARGEST[name])
    if pow2:
        scales = scales.double().log2().ceil().exp2().float()
    return qk.Quantized(cast(x * spread(1 / scales, x.shape, block), name), scales, block)


def real(operand):
    if isinstance(operand, torch.Tensor):
        return operand.cpu().double()
    scales = spread(operand.scales.cpu().double(), operand.shape, operand.block)
    return operand.values.cpu().double() * scales


def attention(q, k, v, diagonal=None, softmax_scale=None):
    q, k, v = (real(operand).transpose(1, 2) for operand in (q, k, v))
    k, v = (tensor.repeat_interleave(q.shape[1] // k.shape[1], 1) for tensor in (k, v))
    logits = q @ k.mT * (q.shape[-1] ** -0.5 if softmax_scale is None else softmax_scale)
    if diagonal is not None:
        logits = logits.masked_fill(torch.ones_like(logits).tril(diagonal) == 0, -math.inf)
    return (logits.softmax(-1) @ v).transpose(1, 2), logits.logsumexp(-1)


def relative_error(got, want):
    assert got.shape == want.shape
    return ((got.cpu().double() - want).norm() / want.norm()).item()


def assert_identical(got, want):
    """The same structure, types, shapes and bits."""
    (got, got_structure), (want, want_structure) = map(pytree.tree_flatten, (got, want))
    assert got_structure == want_structure
    for ours, theirs in zip(got, want, strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        assert torch.equal(bytes_of(ours), bytes_of(theirs))


def bytes_of(tensor):
    dense = tensor.detach().cpu().clone(memory_format=torch.contiguous_format)
    return dense.view(-1).view(torch.uint8)
