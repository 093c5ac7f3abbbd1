"""A linear layer that trains in FP8 with delayed scaling: e4m3 forward, e5m2 gradients."""

from collections.abc import Callable
from typing import Any

import quantkernels as qk
import torch
from torch import Tensor

INPUT, WEIGHT, GRADIENT = range(3)
FORMATS = ("e4m3", "e4m3", "e5m2")
LARGEST = (448.0, 448.0, 57344.0)


class DelayedScaling:
    """The amax histories and multipliers of each layer's input, weight and gradient."""

    def __init__(self, layers: int, device: torch.device, history: int = 16) -> None:
        self.history = torch.zeros(layers, 3, history, device=device)
        self.multipliers = torch.ones(layers, 3, device=device)
        self.largest = torch.tensor(LARGEST * layers, device=device)

    def cast(self, x: Tensor, layer: int, role: int) -> tuple[qk.Quantized, qk.Quantized]:
        """Gives x and its transpose from one read, which also records x's amax."""
        scale = x.new_empty(1, 1, dtype=torch.float32)
        values, transposed, _ = qk.quant_max_with_transpose(
            x,
            self.multipliers[layer, role],
            FORMATS[role],
            amax_out=self.history[layer, role, 0],
            accumulate_amax=True,  # A step may have several batches.
            scale_out=scale,
        )
        return qk.Quantized(values, scale, None), qk.Quantized(transposed, scale, None)

    def end_step(self) -> None:
        """One launch for the whole model. Several ranks would all-reduce the history first."""
        history, multipliers = self.history.flatten(0, 1), self.multipliers.flatten()
        qk.update_multipliers(history, multipliers, "e4m3", max_values=self.largest, margin=1)


class _Multiply(torch.autograd.Function):
    """All three GEMMs are FP8. Each needs K-major operands, hence the transposes."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, scaling: DelayedScaling, layer: int) -> Tensor:  # noqa: ANN401
        x8, ctx.x_columns = scaling.cast(x, layer, INPUT)
        weight8, ctx.weight_columns = scaling.cast(weight, layer, WEIGHT)
        ctx.scaling, ctx.layer = scaling, layer
        return qk.gemm(x8, weight8, out_dtype=torch.bfloat16)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None, None]:  # noqa: ANN401
        rows, columns = ctx.scaling.cast(gradient, ctx.layer, GRADIENT)
        of_x = qk.gemm(rows, ctx.weight_columns, out_dtype=torch.bfloat16)
        of_weight = qk.gemm(columns, ctx.x_columns, out_dtype=torch.float32)
        return of_x, of_weight, None, None


class FP8Linear(torch.nn.Module):
    """Takes over the fp32 master weight of a linear layer without a bias."""

    def __init__(self, weight: torch.nn.Parameter, scaling: DelayedScaling, layer: int) -> None:
        super().__init__()
        self.weight, self.scaling, self.layer = weight, scaling, layer

    def forward(self, x: Tensor) -> Tensor:
        multiply: Callable[..., Tensor] = _Multiply.apply
        y = multiply(x.flatten(0, -2), self.weight, self.scaling, self.layer)
        return y.view(*x.shape[:-1], len(self.weight))
