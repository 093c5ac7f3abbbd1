"""Attention on int8 Q and K, and the statistics that make it accurate."""

from typing import Any

import torch
from torch import Tensor

from quantkernels._ops.attention import attention
from quantkernels._ops.quantize_heads import quantize_heads

# The name of an attention layer's `Int8Attention`, and so a part of its state_dict's keys.
INT8_ATTENTION = "int8_attention"

_PER_TOKEN = (1, 1, 1, 0)
# A channel that was nearly constant in calibration may not be so later, and must not be blown up.
_FLOOR = 1 / 4


class Int8Attention(torch.nn.Module):
    """Quantises Q and K with a scale per token and head. V has 16 bits.

    Many models' keys share a large offset and have a few large channels, which would use up the
    8 bits. So K is centred, and each of its channels is divided by a factor that multiplies Q's.
    Neither changes the softmax, and both are static, so no token affects another's rounding.

    Args:
        k_mean: [kv heads, head size]
        smoothing: Likewise.
    """

    k_mean: Tensor
    smoothing: Tensor

    def __init__(self, k_mean: Tensor, smoothing: Tensor) -> None:
        super().__init__()
        self.register_buffer("k_mean", k_mean)
        self.register_buffer("smoothing", smoothing)

    def forward(self, q: Tensor, k: Tensor, v: Tensor, **options: Any) -> Tensor:  # noqa: ANN401
        """Has the arguments of `attention`."""
        mean, smoothing = self.k_mean.float()[None, None], self.smoothing.float()
        # Only a soft cap and sinks depend on the mean, which costs the logits precision.
        if options.get("softcap") is not None or options.get("sinks") is not None:
            options["k_mean"] = mean / smoothing
        out: Tensor = attention(
            quantize_heads(q, "int8", block=_PER_TOKEN, channel_factors=smoothing),
            quantize_heads(k, "int8", block=_PER_TOKEN, mean=mean, channel_factors=1 / smoothing),
            v if v.element_size() == 2 else v.bfloat16(),
            out_dtype=v.dtype,
            **options,
        )
        return out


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

    def fit(self) -> Int8Attention:
        """Makes each channel's standard deviation in K equal its RMS in Q."""
        mean = self.k_sum / self.keys
        k_spread = _relative((self.k_squares / self.keys - mean.square()).clamp(min=0).sqrt())
        q_rms = _relative((self.q_squares / self.queries).sqrt())
        return Int8Attention(mean.float(), (k_spread / q_rms).sqrt().float())


def _relative(sizes: Tensor) -> Tensor:
    """Each channel's size against its head's median."""
    median = sizes.median(-1, keepdim=True).values
    return torch.where(median > 0, sizes / median, 1).clamp(min=_FLOOR)
