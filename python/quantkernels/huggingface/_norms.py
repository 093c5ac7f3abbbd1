"""Recognises a model's norms.

Each architecture has a norm class of its own, and their names mislead: T5LayerNorm is an RMS norm,
and GemmaRMSNorm multiplies by 1 + weight. So a norm is known by what it computes.
"""

import copy
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from quantkernels import nn


@dataclass(frozen=True)
class Formula:
    is_rms: bool
    zero_centered_weight: bool
    eps: float

    def __call__(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        gain = weight + self.zero_centered_weight
        if self.is_rms:
            return functional.rms_norm(x, gain.shape, gain, self.eps)
        return functional.layer_norm(x, gain.shape, gain, bias, self.eps)

    def replace(self, norm: torch.nn.Module) -> nn.LayerNorm | nn.RMSNorm:
        """A module of ours that shares the parameters of `norm`."""
        parameters: dict[str, Any] = dict(norm.named_parameters())
        return (nn.RMSNorm if self.is_rms else nn.LayerNorm)(
            **parameters,
            eps=self.eps,
            zero_centered_weight=self.zero_centered_weight,
        )


def recognize(module: torch.nn.Module) -> Formula | None:
    """The formula that a module follows on a random input, if it is a norm over the last axis."""
    eps = getattr(module, "variance_epsilon", getattr(module, "eps", None))
    if not isinstance(eps, float) or not _has_parts_of_norm(module):
        return None
    generator = torch.Generator().manual_seed(0)

    def random(*shape: int) -> Tensor:
        return torch.randn(shape, generator=generator, dtype=torch.float32, device="cpu")

    parameters = {name: random(len(vector)) for name, vector in module.named_parameters()}
    x = random(2, 3, len(parameters["weight"])) + 1
    x[0] *= eps**0.5  # Rows small enough for eps to matter.
    # accelerate sets a `forward` on the instance, which would move x to the module's GPU.
    trial = copy.copy(module)
    vars(trial).pop("forward", None)
    try:
        y = torch.func.functional_call(trial, parameters, x.clone())
    except (TypeError, ValueError, RuntimeError, IndexError):
        return None  # It takes further arguments, or another layout.
    if not isinstance(y, Tensor) or (y.shape, y.dtype) != (x.shape, x.dtype):
        return None
    kinds = [False] if "bias" in parameters else [True, False]
    formulas = (Formula(is_rms, centered, eps) for is_rms in kinds for centered in (False, True))
    return next((f for f in formulas if torch.allclose(y, f(x, **parameters), 1e-4, 1e-4)), None)


def _has_parts_of_norm(module: torch.nn.Module) -> bool:
    code = type(module).forward.__code__
    ranks = {name: parameter.dim() for name, parameter in module.named_parameters()}
    return (
        type(module).__name__.endswith("Norm")
        and not isinstance(module, (nn.LayerNorm, nn.RMSNorm))
        and code.co_argcount == 2  # An optional gate or mask would not show in the trial.
        and ranks in ({"weight": 1}, {"weight": 1, "bias": 1})
        and not [*module.children(), *module.buffers()]
    )
