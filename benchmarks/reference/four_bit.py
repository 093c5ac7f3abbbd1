"""int4, MX and NVFP4 by their definitions, for finite data in whole groups of ordinary size."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from benchmarks.reference.quantize import E4M3_LARGEST, to_e4m3
from benchmarks.timing import Tensors


def in_groups(x: Tensor, size: int) -> Tensor:
    return x.float().reshape(len(x), -1, size)


def divided(x: Tensor, divisor: float) -> Tensor:
    """Given a plain number, PyTorch on a GPU would multiply by its rounded reciprocal."""
    return x / torch.full_like(x, divisor)


def packed(codes: Tensor) -> Tensor:
    nibbles = codes.flatten(1).to(torch.int8).view(torch.uint8) & 0xF
    return nibbles[:, ::2] | nibbles[:, 1::2] << 4


def to_e2m1(x: Tensor) -> Tensor:
    size = x.abs()
    code = torch.where(size < 2, 2 * size, torch.where(size < 4, size, size / 2)).round()
    code += torch.where(size < 2, 0, torch.where(size < 4, 2, 4))
    return packed(code.clamp(max=7) + 8 * x.signbit())


def int4(x: Tensor, size: int) -> Tensors:
    groups = in_groups(x, size)
    scales = divided(groups.abs().amax(-1, keepdim=True), 7).bfloat16()
    return packed((groups * (1 / scales.float())).round().clamp(-8, 7)), scales


def asymmetric_int4(x: Tensor, size: int) -> Tensors:
    groups = in_groups(x, size)
    low, high = pad(groups, (0, 1)).aminmax(dim=-1, keepdim=True)
    scales = divided(high - low, 15).bfloat16()
    zero_points = (-low / scales.float()).round().clamp(0, 15) - 8
    codes = ((groups * (1 / scales.float())).round() + zero_points).clamp(-8, 7)
    return packed(codes), scales, zero_points.to(torch.int8)


def mx(x: Tensor, bits: int) -> Tensors:
    groups = in_groups(x, 32)
    wanted = divided(groups.abs().amax(-1, keepdim=True), 6 if bits == 4 else E4M3_LARGEST)
    exponents = (wanted.view(torch.int32) + 0x7FFFFF) >> 23
    scaled = groups / (exponents << 23).view(torch.float32)
    return to_e2m1(scaled) if bits == 4 else to_e4m3(scaled).flatten(1), exponents.to(torch.uint8)


def nvfp4_tensor_scale(x: Tensor) -> Tensor:
    return divided(x.abs().max().float(), 6 * E4M3_LARGEST)


def nvfp4(x: Tensor, tensor_scale: Tensor) -> Tensors:
    groups = in_groups(x, 16)
    wanted = groups.abs().amax(-1, keepdim=True) / (6 * tensor_scale)
    scales = to_e4m3(wanted.clamp(min=2**-9))
    return to_e2m1(groups * (1 / (scales.float() * tensor_scale))), scales


def from_int4(values: Tensor, scales: Tensor, size: int) -> Tensor:
    signed = values.view(torch.int8)
    codes = torch.stack([signed << 4 >> 4, signed >> 4], -1).flatten(1)
    return (in_groups(codes, size) * scales.float().reshape(len(codes), -1, 1)).flatten(1)
