"""Joins the matrices that a checkpoint holds for each expert into one stack, and splits it."""

from collections.abc import Iterator, Sequence
from typing import cast

import torch
from torch import Tensor

from quantkernels._core.quantized import Quantized, replaced
from quantkernels.huggingface._layers import Weight


def stack(name: str, experts: Sequence[Sequence[Weight]]) -> Weight:
    """Each expert has its down projection, or its gate and up, whose rows are joined.

    A grouped GEMM has one input for all experts, so static input scales give way to dynamic ones.
    """
    first = experts[0][0]
    if len({_kind(weight) for expert in experts for weight in expert}) > 1:
        raise NotImplementedError(f"from_pretrained: {name} has experts of different recipes")
    if not all(_same(expert[0].k_order, expert[-1].k_order) for expert in experts):
        raise NotImplementedError(f"from_pretrained: {name}'s gate and up have different g_idx")
    operands = [[weight.operand for weight in expert] for expert in experts]
    if not all(_same(expert[0].tensor_scale, expert[-1].tensor_scale) for expert in operands):
        operands = [list(map(_without_tensor_scale, expert)) for expert in operands]

    rows, block = first.operand.shape[0], first.operand.block[0]
    shares_scales = block == 0 and all(
        _same(expert[0].scales, expert[-1].scales)
        and _same(expert[0].zero_points, expert[-1].zero_points)
        for expert in operands
    )
    if len(experts[0]) > 1 and not shares_scales and (block == 0 or rows % block):
        operands = [list(map(_scaled_by_row, expert)) for expert in operands]
    scaled = [expert[:1] for expert in operands] if shares_scales else operands

    like = operands[0][0]
    zero_points = tensor_scale = k_order = None
    if any(each.zero_points is not None for expert in scaled for each in expert):
        zero_points = _join([list(map(_zero_points, expert)) for expert in scaled])
    if like.tensor_scale is not None:
        tensor_scale = torch.stack([cast(Tensor, expert[0].tensor_scale) for expert in operands])
    if any(expert[0].k_order is not None for expert in experts):
        k_order = torch.stack([_k_order(expert[0]) for expert in experts])
    operand = Quantized(
        _join([[each.values for each in expert] for expert in operands]),
        _join([[each.scales for each in expert] for expert in scaled]),
        like.block,
        like.dtype,
        zero_points=zero_points,
        tensor_scale=tensor_scale,
    )
    return Weight(operand, first.activations, first.scale_mode, k_order=k_order)


def can_split(weight: Weight, pieces: int) -> bool:
    """Whether no block of scales straddles the gate's rows and up's."""
    rows, block = weight.operand.shape[1] // pieces, weight.operand.block[1]
    return weight.k_order is None and (pieces == 1 or block == 0 or rows % block == 0)


def split(weight: Weight, pieces: int) -> Iterator[list[Weight]]:
    """The inverse of `stack`. Its tensors are copies, since safetensors refuses shared memory."""
    stacked = weight.operand

    def piece(tensor: Tensor | None, expert: int, index: int) -> Tensor | None:
        if tensor is None:
            return None
        is_shared = tensor.dim() == 1 or tensor.shape[1] == 1
        part = tensor[expert] if is_shared else tensor[expert].chunk(pieces)[index]
        return part.to("cpu", copy=True)

    def matrix(expert: int, index: int) -> Weight:
        names = "values", "scales", "zero_points", "tensor_scale"
        parts = {name: piece(getattr(stacked, name), expert, index) for name in names}
        return weight._replace(operand=replaced(stacked, stacked.block[1:], **parts))

    for expert in range(stacked.shape[0]):
        yield [matrix(expert, index) for index in range(pieces)]


def _kind(weight: Weight) -> object:
    operand = weight.operand
    return operand.dtype, operand.block, operand.scales.dtype, weight.activations, weight.scale_mode


def _same(a: Tensor | None, b: Tensor | None) -> bool:
    return a is b or (a is not None and b is not None and torch.equal(a, b))


def _join(experts: list[list[Tensor]]) -> Tensor:
    rows = torch.cat([matrix for expert in experts for matrix in expert])
    return rows.view(len(experts), -1, rows.shape[-1])


def _without_tensor_scale(operand: Quantized) -> Quantized:
    scales = operand.scales.float() * cast(Tensor, operand.tensor_scale)
    return replaced(operand, scales=scales, tensor_scale=None)


def _scaled_by_row(operand: Quantized) -> Quantized:
    rows, (block, group) = operand.shape[0], operand.block
    index = torch.arange(rows, device=operand.device) // (block or rows)
    zero_points = None if operand.zero_points is None else operand.zero_points[index]
    return replaced(operand, (1, group), scales=operand.scales[index], zero_points=zero_points)


def _zero_points(operand: Quantized) -> Tensor:
    points = operand.zero_points
    return torch.zeros_like(operand.scales, dtype=torch.int8) if points is None else points


def _k_order(weight: Weight) -> Tensor:
    plain = torch.arange(weight.operand.shape[1], dtype=torch.int32, device=weight.operand.device)
    return plain if weight.k_order is None else weight.k_order
