"""Quantised transformer kernels for PyTorch tensors on AMD and NVIDIA GPUs and the CPU.

A call runs on its tensors' device and PyTorch's current stream. Invalid arguments raise
`ValueError`; what is unsupported or not in this build raises `NotImplementedError`.
"""

from quantkernels import nn
from quantkernels._core import compatibility as _compatibility
from quantkernels._core.build import BuildInfo, DeviceInfo, build_info, cmake_dir, devices
from quantkernels._core.index_errors import check_indices
from quantkernels._core.matrix import MatrixCombination, matrix_combinations
from quantkernels._core.quantized import Quantized
from quantkernels._core.tuning import TuningEntry, clear_tuning, load_tuning
from quantkernels._ops.append_kv import append_kv
from quantkernels._ops.attention import attention
from quantkernels._ops.attention_backward import attention_backward
from quantkernels._ops.delayed_scaling import (
    quant_max,
    quant_max_with_transpose,
    update_multipliers,
)
from quantkernels._ops.gemm import gemm
from quantkernels._ops.merge_attention import merge_attention
from quantkernels._ops.moe import moe, route
from quantkernels._ops.norm import layer_norm, rms_norm
from quantkernels._ops.prepack import prepack
from quantkernels._ops.quantize import dequantize, quantize, quantize_with_transpose
from quantkernels._ops.quantize_heads import quantize_heads
from quantkernels._ops.sdpa import scaled_dot_product_attention

_compatibility.check_pytorch()

__version__ = build_info().version

__all__ = [
    "BuildInfo",
    "DeviceInfo",
    "MatrixCombination",
    "Quantized",
    "TuningEntry",
    "append_kv",
    "attention",
    "attention_backward",
    "build_info",
    "check_indices",
    "clear_tuning",
    "cmake_dir",
    "dequantize",
    "devices",
    "gemm",
    "layer_norm",
    "load_tuning",
    "matrix_combinations",
    "merge_attention",
    "moe",
    "nn",
    "prepack",
    "quant_max",
    "quant_max_with_transpose",
    "quantize",
    "quantize_heads",
    "quantize_with_transpose",
    "rms_norm",
    "route",
    "scaled_dot_product_attention",
    "update_multipliers",
]
