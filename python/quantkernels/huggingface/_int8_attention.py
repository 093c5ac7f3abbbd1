"""Attention on int8 Q and K."""

from typing import Any

from torch import Tensor

from quantkernels._ops.attention import attention
from quantkernels.huggingface._smoothing import Smoothed


class Int8Attention(Smoothed):
    """Quantises Q and K on each call. V has 16 bits."""

    attribute = "int8_attention"

    def forward(self, q: Tensor, k: Tensor, v: Tensor, **options: Any) -> Tensor:  # noqa: ANN401
        """Has the arguments of `attention`."""
        out: Tensor = attention(
            self.quantize_queries(q),
            self.quantize_keys(k),
            v if v.element_size() == 2 else v.bfloat16(),
            k_mean=self.removed_mean(options, q.device),
            out_dtype=v.dtype,
            **options,
        )
        return out
