"""Quantisation by its definition, for finite data whose blocks are whole and not all zero."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch

from benchmarks.timing import Tensors

E4M3_LARGEST = 448.0


def to_e4m3(x: torch.Tensor) -> torch.Tensor:
    return x.clamp(-E4M3_LARGEST, E4M3_LARGEST).to(torch.float8_e4m3fn)


def rotated(x: torch.Tensor, order: int) -> torch.Tensor:
    """The Hadamard rotation, by its matrix."""
    signs = [
        [(-1) ** ((i & j).bit_count() + (j & j // 2).bit_count()) for i in range(order)]
        for j in range(order)
    ]
    matrix = x.new_tensor(signs) / math.sqrt(order)
    return (x.reshape(-1, order) @ matrix).reshape(x.shape)


def in_blocks(x: torch.Tensor, block: Sequence[int]) -> torch.Tensor:
    """Splits each axis in two: the blocks, then the places in a block."""
    sizes = [(size // (b or size), b or size) for size, b in zip(x.shape, block, strict=True)]
    return x.reshape([size for pair in sizes for size in pair])


def per_block(scales: torch.Tensor) -> torch.Tensor:
    """Scales that broadcast against the result of in_blocks."""
    return in_blocks(scales, [1] * scales.dim())


def block_scales(x: torch.Tensor, block: Sequence[int]) -> torch.Tensor:
    amax = in_blocks(x, block).abs().amax(tuple(range(1, 2 * x.dim(), 2))).float()
    # Given a plain number, PyTorch on a GPU would multiply by its rounded reciprocal.
    return amax / torch.full_like(amax, E4M3_LARGEST)


def quantize(x: torch.Tensor, block: Sequence[int]) -> Tensors:
    """Computed scales keep the values in range, so as a peer this pays for no clamp."""
    scales = block_scales(x, block)
    values = (in_blocks(x, block) * per_block(1 / scales)).to(torch.float8_e4m3fn)
    return values.reshape(x.shape), scales


def quantize_packed(x: torch.Tensor, block: Sequence[int], starts: Sequence[int]) -> Tensors:
    """Quantises each sequence by itself. `starts` goes from 0 to the last token's end."""
    tokens = block[0]
    values, scales = [], []
    for start, end in pairwise(starts):
        padding = x.new_zeros((start - end) % tokens, *x.shape[1:])
        codes, used = quantize(torch.cat([x[start:end], padding]), block)
        unused = used.new_ones(end // tokens - start // tokens + 1 - len(used), *used.shape[1:])
        values.append(codes[: end - start])
        scales += [used, unused]
    return torch.cat(values), torch.cat(scales)


def dequantize(values: torch.Tensor, scales: torch.Tensor, block: Sequence[int]) -> torch.Tensor:
    return (in_blocks(values.float(), block) * per_block(scales)).reshape(values.shape)


def hif8_magnitude(code: int) -> float:
    """The value of a code below 0x80. Its prefix says how many exponent bits follow."""
    bits = f"{code:07b}"
    for prefix, width in (("11", 4), ("10", 3), ("01", 2), ("001", 1), ("0001", 0)):
        if bits.startswith(prefix):
            field, mantissa = bits[len(prefix) :][:width], bits[len(prefix) + width :]
            exponent = int("1" + field[1:], 2) * (-1 if field[0] == "1" else 1) if field else 0
            value = math.ldexp(int("1" + mantissa, 2), exponent - len(mantissa))
            return math.inf if code == 0x6F else value
    return math.ldexp(1, code - 23) if code else 0


def to_hif8(x: torch.Tensor, hybrid: bool = False) -> torch.Tensor:
    """The codes of fp32 values."""
    finite = sorted(range(0x80), key=hif8_magnitude)[:-1]
    grid = torch.tensor([hif8_magnitude(code) for code in finite], device=x.device)
    size = x.abs().clamp(max=grid[-1])
    below = torch.bucketize(size, grid[1:-1], right=True, out_int32=True)
    fraction = (size - grid[below]) / grid.diff()[below]
    up = fraction >= 0.5
    if hybrid:
        by_bits = ((fraction * 2**14).floor() >= x.view(torch.int32) & 0x3FFF) & (size >= 2**-23)
        up = torch.where((size >= 2**-3) & (size < 16), up, by_bits)
    codes = torch.tensor(finite, dtype=torch.uint8, device=x.device)[below + up]
    return torch.where((x < 0) & (codes != 0), codes | 0x80, codes)


def share_that_differs(got: Tensors, want: Tensors) -> float:
    """The share of elements whose bits differ, over all the outputs."""
    integers = {1: torch.uint8, 2: torch.int16, 4: torch.int32}
    wrong = 0
    for a, b in zip(got, want, strict=True):
        if a.dtype != b.dtype or a.squeeze().shape != b.squeeze().shape:
            return 1
        bits = integers[a.element_size()]
        wrong += int((a.view(bits).squeeze() != b.view(bits).squeeze()).count_nonzero())
    return wrong / sum(b.numel() for b in want)


def share_off_nearest(got: Tensors, x: torch.Tensor, block: Sequence[int], slack: float) -> float:
    """The share of codes and scales that no input near x would give. A sum's error follows its
    terms, so `slack` is relative to the block's amax."""
    values, scales = got
    wrong = (~((scales / block_scales(x, block) - 1).abs() <= slack)).count_nonzero()
    scaled = (in_blocks(x, block) / per_block(scales)).reshape(x.shape).float()
    low, high = (to_e4m3(scaled + s * E4M3_LARGEST).float() for s in (-slack, slack))
    codes = values.float()
    wrong += (~((low <= codes) & (codes <= high))).count_nonzero()
    return int(wrong) / (values.numel() + scales.numel())


def share_out_of_reach(got: Tensors, x: torch.Tensor, block: Sequence[int], slack: float) -> float:
    """The share of codes and scales that no input within `slack` of x, relatively, would give."""
    values, scales = got
    wrong = (~((scales / block_scales(x, block) - 1).abs() <= slack)).count_nonzero()
    scaled = (in_blocks(x, block) / per_block(scales)).reshape(x.shape).float()
    inner, outer = (to_e4m3(scaled * (1 + s)).view(torch.uint8) for s in (-slack, slack))
    codes = values.view(torch.uint8)
    wrong += ((codes != inner) & (codes != outer)).count_nonzero()
    return int(wrong) / (values.numel() + scales.numel())
