"""The layer in bf16, written for torch.compile, with each attention kernel that it could use."""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import quantkernels as qk
import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from benchmarks.layer.problem import EPS, Problem
from benchmarks.libraries import CUDNN, OURS, SDPA_FLASH
from benchmarks.peers.attention import by_groups
from benchmarks.timing import Tensors

# Causal, on [batch, tokens, heads, head size], for all the tokens or the last.
Attention: TypeAlias = Callable[[Tensor, Tensor, Tensor], Tensor]


def attentions(device: torch.device) -> dict[str, Attention]:
    """Ours is among them, so that a slow decoding kernel in PyTorch cannot flatter FP8."""
    kernels: dict[str, Attention] = {SDPA_FLASH: partial(_sdpa, SDPBackend.FLASH_ATTENTION)}
    if device.type != "cpu":
        kernels[CUDNN] = partial(_sdpa, SDPBackend.CUDNN_ATTENTION)
    return kernels | {OURS: partial(qk.attention, causal=True)}


def _sdpa(backend: SDPBackend, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    is_prefill = q.shape[1] > 1

    def attend(*operands: Tensor) -> Tensors:
        q, k, v = (x.transpose(1, 2) for x in operands)
        with sdpa_kernel(backend):
            out = functional.scaled_dot_product_attention(
                q, k, v, is_causal=is_prefill, enable_gqa=is_prefill
            )
        return (out.transpose(1, 2),)

    return (attend(q, k, v) if is_prefill else by_groups(attend, q, k, v))[0]


class BF16Layer:
    """It has the same fused weights, and a dense KV cache, so no page table."""

    def __init__(self, problem: Problem, attend: Attention) -> None:
        self.problem, self.attend = problem, attend
        self.keys, self.values = problem.keys.clone(), problem.values.clone()
        tokens = torch.arange(len(problem.positions), device=problem.positions.device)
        self.sequence_of = tokens // problem.step.queries

    def __call__(self, hidden: Tensor, stream: Tensor) -> Tensors:
        problem, sizes = self.problem, self.problem.sizes
        stream = hidden + stream
        x = functional.rms_norm(stream, [sizes.width], problem.attention_norm, EPS)
        q, k, v = sizes.split_heads(functional.linear(x, problem.qkv))
        # The compiler writes by index in place, but might copy the KV cache to write a slice.
        self.keys[self.sequence_of, problem.positions] = problem.rotated(k)
        self.values[self.sequence_of, problem.positions] = v
        q = problem.rotated(q).unflatten(0, (problem.step.sequences, -1))
        heads = self.attend(q, self.keys, self.values)
        attended = functional.linear(heads.reshape(len(hidden), -1), problem.out)

        stream = attended + stream
        x = functional.rms_norm(stream, [sizes.width], problem.mlp_norm, EPS)
        gate, up = functional.linear(x, problem.gate_up).chunk(2, -1)
        return functional.linear(functional.silu(gate) * up, problem.down), stream, attended
