"""Modules: a frozen linear layer in 8 or 4 bits, one that trains in FP8, and fused norms."""

from quantkernels.nn._fp8_linear import FP8Linear
from quantkernels.nn._fp8_training import convert_to_fp8, update_fp8_scales
from quantkernels.nn._linear import Linear
from quantkernels.nn._norms import LayerNorm, RMSNorm

__all__ = ["FP8Linear", "LayerNorm", "Linear", "RMSNorm", "convert_to_fp8", "update_fp8_scales"]
