"""Modules for inference in 8 bits: a linear layer, and norms that can quantise its input."""

from quantkernels.nn._linear import Linear
from quantkernels.nn._norms import LayerNorm, RMSNorm

__all__ = ["LayerNorm", "Linear", "RMSNorm"]
