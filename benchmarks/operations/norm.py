"""Norms of a bf16 matrix."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import quantkernels as qk
import torch
from torch import Tensor
from torch.nn.functional import layer_norm, rms_norm

from benchmarks.libraries import EAGER, OURS
from benchmarks.model import BF16_OUTPUT_BOUND, Case, Contender, Function, Measure, normal
from benchmarks.operations import quantize
from benchmarks.peers.compiled import pytorch_peer
from benchmarks.reference import norm as define
from benchmarks.reference.quantize import quantize as quantize_in_pytorch
from benchmarks.reference.quantize import rotated
from benchmarks.timing import Tensors

BOUND = 1e-5 + BF16_OUTPUT_BOUND


@dataclass(frozen=True)
class Variant:
    name: str
    bytes_per_element: int
    # From x, another matrix like it, and two vectors.
    inputs: Callable[[Tensor, Tensor, Tensor, Tensor], Tensors]
    ours: Function | None
    pytorch: Function
    reference: Callable[..., Measure]
    has_peers: bool = True

    def inputs_for(self, rows: int, width: int, device: torch.device) -> Tensors:
        shapes = (rows, width), (rows, width), (width,), (width,)
        x, other, weight, bias = (normal(*s, device=device, seed=i) for i, s in enumerate(shapes))
        return self.inputs(x, other, weight, bias)

    def contenders(self, device: torch.device) -> list[Contender]:
        eager = Contender(EAGER, self.pytorch)
        if self.ours is None:
            return [eager]
        if not self.has_peers:
            return [Contender(OURS, self.ours)]
        compiled = [] if device.type == "cpu" else [pytorch_peer(self.pytorch, device)]
        return [Contender(OURS, self.ours), *compiled, eager]


def fused(x: Tensor, residual: Tensor, weight: Tensor, hadamard: int | None = None) -> Tensors:
    y, total = qk.rms_norm(
        x, weight, residual=residual, quantize_to="e4m3", block=0, hadamard=hadamard
    )
    return y.values, y.scales, total


def fused_in_pytorch(
    x: Tensor, residual: Tensor, weight: Tensor, hadamard: int | None = None
) -> Tensors:
    total = x + residual
    y = rms_norm(total, weight.shape, weight, define.RMS_EPS)
    if hadamard:
        y = rotated(y, hadamard)
    return *quantize_in_pytorch(y, (1, 0)), total


def saved_for_backward(x: Tensor, dy: Tensor, weight: Tensor, _: Tensor) -> Tensors:
    # On the CPU, PyTorch keeps its statistics in the weight's type.
    mean, rstd = define.statistics(x.float())
    return x, dy, weight.float() if x.is_cpu else weight, mean, rstd


def backward(x: Tensor, dy: Tensor, weight: Tensor, mean: Tensor, rstd: Tensor) -> Tensors:
    """The operator that autograd calls, as for the peer."""
    dx, dweight, dbias = (torch.empty_like(like) for like in (x, weight, weight))
    read = None, x, weight, None, mean[:, 0], rstd[:, 0], dy, None
    plain = False, 0.0, None, 0, 0, None, None, False
    torch.ops.quantkernels.norm_backward.views(*read, dx, None, None, dweight, dbias, *plain)
    return dx, dweight, dbias


def backward_in_pytorch(
    x: Tensor, dy: Tensor, weight: Tensor, mean: Tensor, rstd: Tensor
) -> Tensors:
    operator = torch.ops.aten.native_layer_norm_backward.default
    return tuple(operator(dy, x, weight.shape, mean, rstd, weight, weight, [True] * 3))


VARIANTS = [
    Variant("Copy", 4, lambda x, *_: (x,), None, lambda x: (x.clone(),), define.copy),
    Variant(
        "Layer norm",
        4,
        lambda x, _, weight, bias: (x, weight, bias),
        lambda x, weight, bias: (qk.layer_norm(x, weight, bias),),
        lambda x, weight, bias: (layer_norm(x, weight.shape, weight, bias),),
        define.layer_norm,
    ),
    Variant(
        "Add + RMS norm + quantise",
        7,
        lambda x, residual, weight, _: (x, residual, weight),
        fused,
        fused_in_pytorch,
        define.add_rms_norm_quantize,
    ),
    Variant(
        "Add + RMS norm + quantise, Hadamard 64",
        7,
        lambda x, residual, weight, _: (x, residual, weight),
        partial(fused, hadamard=64),
        partial(fused_in_pytorch, hadamard=64),
        partial(define.add_rms_norm_quantize, hadamard=64),
        has_peers=False,
    ),
    Variant(
        "Layer norm backward",
        6,
        saved_for_backward,
        backward,
        backward_in_pytorch,
        define.layer_norm_backward,
    ),
]


def cases(device: torch.device) -> Iterator[Case]:
    for variant in VARIANTS:
        for rows, width in quantize.CPU_SHAPES if device.type == "cpu" else quantize.GPU_SHAPES:
            yield Case(
                figure="Norms",
                variant=variant.name,
                shape=f"{rows}x{width}",
                inputs=partial(variant.inputs_for, rows, width, device),
                reference=variant.reference,
                bound=BOUND,
                contenders=variant.contenders(device),
                work=variant.bytes_per_element * rows * width,
                unit="TB/s",
            )
