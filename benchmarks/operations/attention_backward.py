"""Attention's backward pass, from a finished forward pass."""

from collections.abc import Iterator
from functools import partial

import quantkernels as qk
import torch

from benchmarks.libraries import OURS
from benchmarks.model import Case, Contender, normal
from benchmarks.operations.attention import CPU_SHAPES, GPU_SHAPES, Shape, random_qkv
from benchmarks.peers import attention as peers
from benchmarks.reference.attention import measure_gradients
from benchmarks.timing import Tensors


def inputs(shape: Shape, causal: bool, dtype: torch.dtype, device: torch.device) -> Tensors:
    """The output's gradient, q, k and v, the output and the LSE."""
    q, k, v = (each.to(dtype) for each in random_qkv(shape, shape.length, device))
    out, lse = qk.attention(q, k, v, causal=causal, return_lse=True)
    return normal(*out.shape, device=device, seed=3).to(dtype), q, k, v, out, lse


def backward(causal: bool, *tensors: torch.Tensor) -> Tensors:
    return qk.attention_backward(*tensors, causal=causal)


def cases(device: torch.device) -> Iterator[Case]:
    is_cpu = device.type == "cpu"
    name, dtype, bound = ("fp32", torch.float32, 1e-5) if is_cpu else ("bf16", torch.bfloat16, 1e-2)
    for causal in (False, True):
        for shape in CPU_SHAPES if is_cpu else GPU_SHAPES:
            batch, length, heads, kv_heads, size = shape
            yield Case(
                figure="Attention backward",
                variant=f"{name}, causal" if causal else name,
                shape=f"{batch}x{length}x{heads}/{kv_heads}x{size}",
                inputs=partial(inputs, shape, causal, dtype, device),
                reference=partial(measure_gradients, causal),
                bound=bound,
                contenders=[
                    Contender(OURS, partial(backward, causal)),
                    peers.backward(device, causal),
                ],
                work=(5 if causal else 10) * batch * heads * length**2 * size,
                unit="TFLOP/s",
            )
