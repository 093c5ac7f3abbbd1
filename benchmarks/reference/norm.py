"""The norms in float64, for matrices whose rows are a multiple of 64."""

import math

import torch
from torch import Tensor

from benchmarks.model import Measure
from benchmarks.reference.quantize import E4M3_LARGEST, to_e4m3
from benchmarks.timing import Tensors

LAYER_EPS = 1e-5
RMS_EPS = 1e-6
ROWS_PER_MEASURE = 64
# Lets a peer round to bf16 before it takes the maximum.
SCALE_SLACK = 1e-2


def relative_error(difference: Tensor, want: Tensor) -> float:
    """In L2, for the worst run of a matrix's rows or for a whole vector."""
    runs = len(want) // ROWS_PER_MEASURE if want.dim() == 2 else 1
    errors = difference.reshape(runs, -1).norm(dim=1) / want.reshape(runs, -1).norm(dim=1)
    return float(errors.nan_to_num(math.inf).max())


def measure_against(*wanted: Tensor) -> Measure:
    return lambda outputs: max(
        relative_error(got - want, want) for got, want in zip(outputs, wanted, strict=True)
    )


def statistics(x: Tensor) -> Tensors:
    variance, mean = torch.var_mean(x.double(), 1, correction=0, keepdim=True)
    return mean, (variance + LAYER_EPS).rsqrt()


def layer_norm(x: Tensor, weight: Tensor, bias: Tensor) -> Measure:
    mean, rstd = statistics(x)
    return measure_against((x - mean) * rstd * weight + bias)


def layer_norm_backward(
    x: Tensor, dy: Tensor, weight: Tensor, mean: Tensor, rstd: Tensor
) -> Measure:
    unit, g = (x.double() - mean) * rstd, dy.double() * weight
    dx = rstd * (g - g.mean(1, keepdim=True) - unit * (g * unit).mean(1, keepdim=True))
    return measure_against(dx, (dy * unit).sum(0), dy.double().sum(0))


def add_rms_norm_quantize(x: Tensor, residual: Tensor, weight: Tensor) -> Measure:
    """Of codes, their rows' scales and the sum. A code is held to the nearest one's distance."""
    z = x.double() + residual
    y = z * (z.square().mean(1, keepdim=True) + RMS_EPS).rsqrt() * weight
    exact_scales = y.abs().amax(1, keepdim=True) / E4M3_LARGEST

    def measure(outputs: Tensors) -> float:
        codes, scales, total = outputs
        if not ((scales / exact_scales - 1).abs() <= SCALE_SLACK).all():
            return math.inf
        scaled = y / scales
        excess = (codes.double() - scaled).abs() - (to_e4m3(scaled).double() - scaled).abs()
        return max(relative_error(excess, scaled), relative_error(total - z, z))

    return measure
