"""Makes a `Quantized` of codes and scales in the layouts that several formats use."""

import torch
from torch import Tensor

from quantkernels._core.quantized import Quantized
from quantkernels.huggingface._checkpoints.files import Parts

E4M3 = torch.float8_e4m3fn
E8M0 = torch.float8_e8m0fnu
EXPONENTS = (torch.uint8, E8M0)


def blocks(size: int, block: int) -> int:
    """How many blocks cover an axis. A block of 0 is all of it."""
    return -(-size // block) if block else 1


def unpack(words: Tensor, bits: int) -> Tensor:
    """The unsigned codes in the last axis, from each word's lowest bits up, as uint8."""
    pairs = words.contiguous().flatten().view(torch.uint8).view(*words.shape[:-1], -1)
    return pairs if bits == 8 else torch.stack([pairs & 15, pairs >> 4], -1).flatten(-2)


def pack(codes: Tensor, bits: int) -> Tensor:
    """The inverse of `unpack`, as bytes."""
    return (codes if bits == 8 else codes[..., ::2] | codes[..., 1::2] << 4).contiguous()


def integers(
    codes: Tensor, zeros: Tensor | None, scales: Tensor, bits: int, block: tuple[int, int]
) -> Quantized:
    """`(codes - zeros) * scales`, for unsigned codes [N, K]. No zeros means the middle code."""
    middle = 1 << bits - 1
    points = None if zeros is None else (zeros.int() - middle).to(torch.int8)
    if points is not None and not points.any():
        points = None
    values = pack(codes ^ middle, bits)
    return blocked(values, scales, block, f"int{bits}", points)


def blocked(
    values: Tensor, scales: Tensor, block: tuple[int, int], dtype: str, zeros: Tensor | None = None
) -> Quantized:
    """Repeats the scales of blocks that are larger than those `gemm` takes."""
    shape = Quantized(values, scales, block, dtype).shape
    sizes = []
    for axis, size in enumerate(block):
        usual = (128, 64, 32, 1) if axis == 0 else (128, 64, 32, 16)[: 3 + (dtype == "int4")]
        fitted = next((each for each in usual if size % each == 0), None) if size else 0
        if fitted is None:
            raise NotImplementedError(
                f"from_pretrained: the checkpoint's groups of {size} are not supported; known are "
                f"multiples of {usual[-1]}"
            )
        if fitted != size:
            index = torch.arange(0, shape[axis], fitted, device=values.device) // size
            scales = scales.index_select(axis, index)
            zeros = None if zeros is None else zeros.index_select(axis, index)
        sizes.append(fitted)
    zeros = None if zeros is None else zeros.contiguous()
    return Quantized(values, scales.contiguous(), sizes, dtype, zero_points=zeros)


def sorted_by_group(
    parts: Parts, part: str, codes: Tensor, group: int
) -> tuple[Tensor, Tensor | None]:
    """Activation order scatters a group's columns. Gives the codes in groups, and `k_order`."""
    k = codes.shape[-1]
    group_of = parts.take(part, [torch.int32, torch.int64], k).long()
    regular = torch.arange(k, device=codes.device) // (group or k)
    if torch.equal(group_of, regular) or (group_of == -1).all():
        return codes, None
    groups, order = group_of.sort(stable=True)
    if not torch.equal(groups, regular):
        raise ValueError(
            f"from_pretrained: {parts.name}.{part} does not put {group or k} columns in each group"
        )
    return codes[:, order], order.int()


def microscaled(parts: Parts, values: Tensor, dtype: str) -> Quantized:
    """MXFP4 or MXFP8, with its exponents in `weight_scale`."""
    n, k = parts.shape
    scales = parts.take("weight_scale", EXPONENTS, n, blocks(k, 32))
    return Quantized(values, scales.view(E8M0), 32, dtype)


def nvfp4(parts: Parts, values: Tensor, tensor_scale: Tensor) -> Quantized:
    n, k = parts.shape
    scales = parts.take("weight_scale", [E4M3], n, blocks(k, 16))
    return Quantized(values, scales, 16, "e2m1", tensor_scale=tensor_scale)
