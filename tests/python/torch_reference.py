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


def attention(q, k, v, diagonal=None, softmax_scale=None, **options):
    """A `diagonal` makes it causal. The other options are named as in `qk.attention`."""
    given = {name: real(x) if isinstance(x, torch.Tensor) else x for name, x in options.items()}
    q, k, v = (x.transpose(1, 2) for x in (real(q), real(k) + given.get("k_mean", 0), real(v)))
    k, v = (tensor.repeat_interleave(q.shape[1] // k.shape[1], 1) for tensor in (k, v))
    logits = q @ k.mT * (q.shape[-1] ** -0.5 if softmax_scale is None else softmax_scale)
    queries, keys = logits.shape[-2:]
    ahead = torch.arange(keys) - torch.arange(queries)[:, None] - (keys - queries)
    if cap := given.get("softcap"):
        logits = cap * (logits / cap).tanh()
    logits = logits + given.get("bias", 0)
    if "alibi_slopes" in given:
        logits = logits - given["alibi_slopes"][:, None, None] * ahead.abs()
    left, right = given.get("window", (math.inf, math.inf))
    logits = logits.masked_fill((ahead < -left) | (ahead > right), -math.inf)
    if diagonal is not None:
        logits = logits.masked_fill(torch.ones_like(logits).tril(diagonal) == 0, -math.inf)
    lse = logits.logsumexp(-1)
    if "sinks" in given:
        lse = lse.logaddexp(given["sinks"][:, None])
    return ((logits - lse[..., None]).exp() @ v).transpose(1, 2), lse


def relative_error(got, want):
    assert got.shape == want.shape
    return ((got.cpu().double() - want.cpu()).norm() / want.norm().cpu()).item()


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
