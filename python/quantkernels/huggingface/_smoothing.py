"""The mean and the smoothing that let attention's keys fit 8 bits, and how they are found."""

from collections.abc import Mapping
from typing import ClassVar

import torch
from torch import Tensor

from quantkernels._core.quantized import Quantized, assemble
from quantkernels._ops.quantize_heads import quantize_heads

PER_TOKEN = (1, 1, 1, 0)
# A channel that was nearly constant in calibration may not be so later, and must not be blown up.
_FLOOR = 1 / 4


class Smoothed(torch.nn.Module):
    """A part of an attention layer that quantises K with a scale per token and head.

    Many models' keys share a large offset and have a few large channels, which would use up the
    8 bits. So K is centred, and each of its channels is divided by a factor that multiplies Q's.
    Neither changes the softmax, and both are static, so no token affects another's rounding.

    Args:
        k_mean: [kv heads, head size]
        smoothing: Likewise.
    """

    # Its name in the layer, and so a part of the state_dict's keys.
    attribute: ClassVar[str]
    k_mean: Tensor
    smoothing: Tensor

    def __init__(self, k_mean: Tensor, smoothing: Tensor) -> None:
        super().__init__()
        self.register_buffer("k_mean", k_mean.clone())
        self.register_buffer("smoothing", smoothing.clone())

    def attach(self, layer: torch.nn.Module) -> None:
        layer.add_module(self.attribute, self.train(layer.training))

    def quantize_keys(self, k: Tensor) -> Quantized:
        """`k` is [batch, tokens, kv heads, head size], or has no batch axis if it is varlen."""
        mean, factors = self.k_mean.float()[None, None], 1 / self.smoothing.float()
        return _per_token(k, factors, mean)

    def quantize_queries(self, q: Tensor) -> Quantized:
        return _per_token(q, self.smoothing.to(q.device, torch.float32))

    def removed_mean(self, options: Mapping[str, object], device: torch.device) -> Tensor | None:
        """`k_mean` for `attention`. Only a soft cap and sinks need it, and it costs precision."""
        if options.get("softcap") is None and options.get("sinks") is None:
            return None
        return (self.k_mean.float() / self.smoothing.float())[None, None].to(device)


def _per_token(x: Tensor, factors: Tensor, mean: Tensor | None = None) -> Quantized:
    if x.dim() == 4:
        return quantize_heads(x, "int8", block=PER_TOKEN, mean=mean, channel_factors=factors)
    row = _per_token(x[None], factors, mean)  # A token's scale does not depend on its sequence.
    return assemble(row.values[0], row.scales[0], PER_TOKEN[1:], "int8")


class Statistics:
    """The moments of one layer's Q and K, for each KV head and channel."""

    def __init__(self, k: Tensor) -> None:
        self.queries = self.keys = 0
        self.q_squares, self.k_sum, self.k_squares = k.new_zeros(
            3, *k.shape[2:], dtype=torch.float64
        )

    def add(self, q: Tensor, k: Tensor, padding: Tensor | None) -> None:
        q_rows, k_rows = q.flatten(0, 1).double(), k.flatten(0, 1).double()
        if padding is not None:
            is_token = padding.flatten() == 0
            k_rows = k_rows[is_token]
            q_rows = q_rows[is_token] if q.shape[1] == k.shape[1] else q_rows
        self.queries += len(q_rows)
        self.keys += len(k_rows)
        self.q_squares += q_rows.square().unflatten(1, (k.shape[2], -1)).mean(2).sum(0)
        self.k_sum += k_rows.sum(0)
        self.k_squares += k_rows.square().sum(0)

    def is_finite(self) -> bool:
        return bool((self.q_squares + self.k_squares).isfinite().all())

    def fit(self) -> tuple[Tensor, Tensor]:
        """The mean, and the smoothing that makes each channel's spread in K equal its RMS in Q."""
        mean = self.k_sum / self.keys
        k_spread = _relative((self.k_squares / self.keys - mean.square()).clamp(min=0).sqrt())
        q_rms = _relative((self.q_squares / self.queries).sqrt())
        return mean.float(), (k_spread / q_rms).sqrt().float()


def _relative(sizes: Tensor) -> Tensor:
    """Each channel's size against its head's median."""
    median = sizes.median(-1, keepdim=True).values
    return torch.where(median > 0, sizes / median, 1).clamp(min=_FLOOR)
