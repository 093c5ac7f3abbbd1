"""The norms in float64, on sampled blocks of rows."""

import math

import torch
from torch import Tensor

from benchmarks.model import Measure
from benchmarks.reference.quantize import E4M3_LARGEST, rotated, to_e4m3
from benchmarks.reference.sampling import ROWS_PER_RUN, is_finite, spread_runs
from benchmarks.timing import Tensors

LAYER_EPS = 1e-5
RMS_EPS = 1e-6
# Lets a peer round to bf16 before it takes the maximum.
SCALE_SLACK = 1e-2


def sampled(tensor: Tensor) -> Tensor:
    """In float64: evenly spread blocks of a matrix's rows, or a whole vector."""
    if tensor.dim() == 1:
        return tensor.double()
    return torch.cat([tensor[rows].double() for _, rows in spread_runs([0, len(tensor)])])


def relative_error(difference: Tensor, want: Tensor) -> float:
    """In L2, for the worst row block of a sample."""
    runs = len(want) // ROWS_PER_RUN if want.dim() == 2 else 1
    errors = difference.reshape(runs, -1).norm(dim=1) / want.reshape(runs, -1).norm(dim=1)
    return float(errors.nan_to_num(math.inf).max())


def measure_against(*samples: Tensor) -> Measure:
    return lambda outputs: max(
        relative_error(sampled(got) - want, want) if is_finite(got) else math.inf
        for got, want in zip(outputs, samples, strict=True)
    )


def statistics(x: Tensor) -> Tensors:
    variance, mean = torch.var_mean(x, 1, correction=0, keepdim=True)
    return mean, (variance + LAYER_EPS).rsqrt()


def copy(x: Tensor) -> Measure:
    return measure_against(sampled(x))


def layer_norm(x: Tensor, weight: Tensor, bias: Tensor) -> Measure:
    x = sampled(x)
    mean, rstd = statistics(x)
    return measure_against((x - mean) * rstd * weight + bias)


def layer_norm_backward(
    x: Tensor, dy: Tensor, weight: Tensor, mean: Tensor, rstd: Tensor
) -> Measure:
    dweight = ((x.double() - mean).mul_(rstd).mul_(dy)).sum(0)
    unit, g = (sampled(x) - sampled(mean)) * sampled(rstd), sampled(dy) * weight
    centred = g - g.mean(1, keepdim=True) - unit * (g * unit).mean(1, keepdim=True)
    return measure_against(sampled(rstd) * centred, dweight, dy.sum(0, dtype=torch.float64))


def add_rms_norm_quantize(
    x: Tensor, residual: Tensor, weight: Tensor, hadamard: int | None = None
) -> Measure:
    """Of codes, their rows' scales and the sum. A code is held to the nearest one's distance."""
    z = sampled(x) + sampled(residual)
    y = z * (z.square().mean(1, keepdim=True) + RMS_EPS).rsqrt() * weight
    if hadamard:
        y = rotated(y, hadamard)
    exact_scales = y.abs().amax(1, keepdim=True) / E4M3_LARGEST

    def measure(outputs: Tensors) -> float:
        codes, scales, total = map(sampled, outputs)
        has_right_scales = ((scales / exact_scales - 1).abs() <= SCALE_SLACK).all()
        if not (has_right_scales and all(map(is_finite, outputs))):
            return math.inf
        scaled = y / scales
        excess = (codes - scaled).abs() - (to_e4m3(scaled).double() - scaled).abs()
        return max(relative_error(excess, scaled), relative_error(total - z, z))

    return measure
