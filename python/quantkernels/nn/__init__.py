"""Modules: a frozen linear layer in 8 or 4 bits, layers that train in FP8, and fused norms."""

from quantkernels.nn._fp8_experts import FP8Experts
from quantkernels.nn._fp8_linear import FP8Linear
from quantkernels.nn._fp8_training import convert_to_fp8, update_fp8_scales
from quantkernels.nn._linear import Linear
from quantkernels.nn._norms import LayerNorm, RMSNorm

__all__ = [
    "FP8Experts",
    "FP8Linear",
    "LayerNorm",
    "Linear",
    "RMSNorm",
    "convert_to_fp8",
    "update_fp8_scales",
]
