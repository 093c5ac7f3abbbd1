"""a @ b.T in PyTorch and DeepGEMM. FP8 runs without fast accumulation, and gives bf16."""

from importlib import import_module

import torch
from torch import Tensor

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
