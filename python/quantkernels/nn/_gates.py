"""The gated activations of `gemm` in PyTorch, to differentiate them and to recognise a model's."""

from collections.abc import Callable
from itertools import product

import torch
from torch import Tensor
from torch.nn import functional

ACTIVATIONS = ("silu", "gelu", "gelu_tanh", "clamped_swiglu")
GATES = ("first", "interleaved")


def apply_gate(sums: Tensor, activation: str, gate: str) -> Tensor:
    gates, up = sums.chunk(2, -1) if gate == "first" else (sums[:, ::2], sums[:, 1::2])
    if activation == "clamped_swiglu":
        gates = gates.clamp(max=7)
        return (up.clamp(-7, 7) + 1) * gates * torch.sigmoid(1.702 * gates)
    if activation == "silu":
        return functional.silu(gates) * up
    return functional.gelu(gates, approximate="tanh" if activation == "gelu_tanh" else "none") * up


def recognize_gate(function: Callable[[Tensor], Tensor], width: int) -> tuple[str, str] | None:
    """The `activation` and `gate` with which `gemm` does the same to rows of this width."""
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(8, width, generator=generator, dtype=torch.float32, device="cpu")
    x[4:] *= 100  # Rows large enough for any clamp to matter.
    y = function(x.clone())
    for gating in product(ACTIVATIONS, GATES):
        if torch.allclose(y, apply_gate(x, *gating), 1e-5, 1e-5):
            return gating
    return None
