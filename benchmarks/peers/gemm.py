"""a @ b.T in PyTorch and DeepGEMM. FP8 runs without fast accumulation, and gives bf16."""

from importlib import import_module

import torch
from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

from benchmarks.libraries import DEEPGEMM, PEERS
from benchmarks.timing import Tensors


def mm(a: Tensor, b: Tensor) -> Tensors:
    return (torch.mm(a, b.T),)


def int_mm(a: Tensor, b: Tensor) -> Tensors:
    return (torch._int_mm(a, b.T),)


def scaled_mm(a: Tensor, b: Tensor, a_scales: Tensor, b_scales: Tensor) -> Tensors:
    out = torch._scaled_mm(
        a, b.T, a_scales, b_scales.T, out_dtype=torch.bfloat16, use_fast_accum=False
    )
    return (out,)


def deep_gemm(a: Tensor, b: Tensor, a_scales: Tensor, b_scales: Tensor) -> Tensors:
    out = a.new_empty(len(a), len(b), dtype=torch.bfloat16)
    import_module(PEERS[DEEPGEMM]).fp8_gemm_nt((a, a_scales), (b, b_scales), out)
    return (out,)


class PackedInt4:
    """PyTorch's int4 kernel for the CPU. The untimed first call on each weight packs it."""

    def __init__(self) -> None:
        self._packed = WeakTensorKeyDictionary()

    def __call__(self, a: Tensor, values: Tensor, scales: Tensor) -> Tensors:
        if values not in self._packed:
            # Its codes stand for 8 less, and it takes an offset beside each scale.
            codes = torch.stack([values & 15, values >> 4], 2).flatten(1).int() ^ 8
            self._packed[values] = (
                torch._convert_weight_to_int4pack_for_cpu(codes, 1),
                torch.stack([scales.T, torch.zeros_like(scales.T)], 2).contiguous(),
            )
        weights, factors = self._packed[values]
        return (torch._weight_int4pack_mm_for_cpu(a, weights, a.shape[1] // len(factors), factors),)
