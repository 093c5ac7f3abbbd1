"""A linear layer that trains with all three of its products in FP8."""

import math

import torch
from torch import Tensor

from quantkernels._core.arguments import REAL_TYPES, DType
from quantkernels._core.quantized import require_tensor
from quantkernels.nn._fp8_products import FP8Layer, as_parameter


class FP8Linear(FP8Layer, torch.nn.Linear):
    """A `torch.nn.Linear` whose forward product and both gradients' are in FP8.

    The parameters keep their type, so optimisers and state_dicts treat them as ever. The result has
    x's type, or autocast's.

    Args:
        weight: [out features, in features]. A Parameter is shared, not copied, as is `bias`.
        bias: [out features]
        scaling: Current scaling with a scale per "tensor", "row" or "block"; or "delayed", which
            has a scale per tensor from the steps before, once `update_fp8_scales` has been called.
        dtype: "e4m3", or "e4m3fnuz" for gfx942.
    """

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor | None = None,
        *,
        scaling: str = "row",
        dtype: DType = "e4m3",
    ) -> None:
        require_tensor("FP8Linear", "weight", weight)
        if weight.dim() != 2 or weight.dtype not in REAL_TYPES.values():
            raise ValueError(
                f"FP8Linear: weight is {weight.dtype} of shape {list(weight.shape)}; use "
                "[out features, in features] in fp32, fp16 or bf16"
            )
        if bias is not None and bias.shape != weight.shape[:1]:
            raise ValueError(f"FP8Linear: bias has shape {list(bias.shape)}; use [{len(weight)}]")
        torch.nn.Module.__init__(self)
        self.out_features, self.in_features = weight.shape
        self.register_parameter("weight", as_parameter(weight))
        self.register_parameter("bias", as_parameter(bias))
        self._set_recipe(scaling, dtype, products=1)

    def forward(self, x: Tensor) -> Tensor:
        require_tensor("FP8Linear", "x", x)
        if x.shape[-1:] != (self.in_features,):
            raise ValueError(
                f"FP8Linear: x has shape {list(x.shape)}; use [..., {self.in_features}]"
            )
        rows = x.reshape(math.prod(x.shape[:-1]), self.in_features)
        return self._multiply(rows, self.weight, self.bias).view(*x.shape[:-1], self.out_features)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, {self._describe_recipe()}"
