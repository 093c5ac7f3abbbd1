"""Quantisation of a bf16 matrix to the 4-bit and microscaled formats."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import quantkernels as qk
import torch
from torch import Tensor

from benchmarks.model import Case, Function
from benchmarks.operations.quantize import CPU_SHAPES, GPU_SHAPES, Variant, inputs_of
from benchmarks.reference import four_bit as define
from benchmarks.timing import Tensors

GROUP = 128


def quantizing(name: str, **options: Any) -> Function:  # noqa: ANN401
    def ours(x: Tensor, tensor_scale: Tensor | None = None) -> Tensors:
        q = qk.quantize(x, name, tensor_scale=tensor_scale, **options)
        # The formulas have no e8m0, which torch.compile cannot compute.
        scales = q.scales.view(torch.uint8) if name.startswith("mx") else q.scales
        return (q.values, scales) if q.zero_points is None else (q.values, scales, q.zero_points)

    return ours


def dequantize(values: Tensor, scales: Tensor) -> Tensors:
    q = qk.Quantized(values, scales.flatten(1), GROUP, "int4")
    return (qk.dequantize(q, torch.bfloat16),)


# An element's bytes include its share of the scales.
VARIANTS = [
    Variant("Copy", 4, None, lambda x: (x.clone(),)),
    Variant(
        "int4, 1x128",
        2.5 + 2 / GROUP,
        quantizing("int4", block=GROUP, scale_dtype="bf16"),
        lambda x: define.int4(x, GROUP),
    ),
    Variant(
        "int4, 1x32, zero points",
        2.5 + 3 / 32,
        quantizing("int4", block=32, scale_dtype="bf16", asymmetric=True),
        lambda x: define.asymmetric_int4(x, 32),
    ),
    Variant(
        "int4, per row",
        2.5,
        quantizing("int4", block=0, scale_dtype="bf16"),
        lambda x: define.int4(x, x.shape[1]),
    ),
    Variant("MXFP4", 2.5 + 1 / 32, quantizing("mxfp4"), lambda x: define.mx(x, 4)),
    Variant("MXFP8", 3 + 1 / 32, quantizing("mxfp8"), lambda x: define.mx(x, 8)),
    Variant(
        "NVFP4, tensor scale given",
        2.5 + 1 / 16,
        quantizing("nvfp4"),
        define.nvfp4,
        lambda x: (x, define.nvfp4_tensor_scale(x)),
    ),
    Variant(
        "NVFP4",
        2.5 + 1 / 16,
        quantizing("nvfp4"),
        lambda x: define.nvfp4(x, define.nvfp4_tensor_scale(x)),
    ),
    Variant(
        "Dequantise int4, 1x128",
        2.5 + 2 / GROUP,
        dequantize,
        lambda values, scales: (define.from_int4(values, scales, GROUP).bfloat16(),),
        lambda x: define.int4(x, GROUP),
    ),
]


def cases(device: torch.device) -> Iterator[Case]:
    for variant in VARIANTS:
        for rows, width in CPU_SHAPES if device.type == "cpu" else GPU_SHAPES:
            yield Case(
                figure="Four-bit quantisation",
                variant=variant.name,
                shape=f"{rows}x{width}",
                inputs=partial(inputs_of, variant, rows, width, device),
                reference=variant.exact_reference,
                bound=0,
                contenders=variant.contenders(device),
                work=variant.bytes_per_element * rows * width,
                unit="TB/s",
            )
