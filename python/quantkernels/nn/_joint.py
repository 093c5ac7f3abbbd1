"""Linear layers that read one input, and whose weights lie end to end so that one GEMM serves them.

Each layer still owns its part, so whatever changes or moves a layer is seen. At worst, the layers
then run one by one.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling, is_dynamo_compiling

from quantkernels._core.private import (
    has_hooks,
    is_exporting,
    is_observed,
    is_transformed,
    own_tensors,
)
from quantkernels._core.quantized import Operand, Quantized
from quantkernels._core.replay import may_replay, replayed
from quantkernels._ops.joint_gemm import joint_gemm, laid_end_to_end, lie_end_to_end
from quantkernels.nn._frozen import needs_gradient
from quantkernels.nn._linear import Linear, autocast_types

_BY_ROWS = "weight_values", "weight_scales", "weight_zero_points", "bias"
# Most GPU kernels pass a gate's fp32 sums through the workspace. That saves launches, but beyond
# this it would cost a prompt more memory and time than the layers take one by one.
_MOST_GATED_TOKENS = 512


def join(layers: Sequence[Any]) -> None:
    """Moves the layers' tensors end to end, if they could share a GEMM."""
    if any(type(layer) is not Linear for layer in layers) or not _are_alike(layers):
        return
    for name, parts in _parts_of(layers).items():
        if not parts[0].is_meta and not lie_end_to_end(parts):
            for layer, part in zip(layers, laid_end_to_end(parts), strict=True):
                setattr(layer, name, part)


def separate(layer: Linear) -> None:
    """Lets go of the memory of the layers that it was joined with."""
    for name, (part,) in _parts_of([layer]).items():
        setattr(layer, name, part.clone())


def joint_product(
    layers: Sequence[Any], x: Operand, activation: str | None = None
) -> Tensor | None:
    """The layers' results side by side, or with an activation that of a gate and an up layer.

    None if they must run one by one.
    """
    if any(type(layer) is not Linear or has_hooks(layer) for layer in layers):
        return None
    if not may_replay():
        real = x.proxy if isinstance(x, Quantized) else x
        if needs_gradient(real) or (not is_dynamo_compiling() and is_transformed()):
            return None
        return _multiply(layers, activation, x)
    held = [tensor for layer in layers for tensor in own_tensors(layer)]
    settings = joint_product, activation, autocast_types(), *[layer.recipe for layer in layers]
    return replayed(
        partial(_multiply, layers, activation), (layers[0].cast_early(x),), held, settings
    )


def _multiply(layers: Sequence[Linear], activation: str | None, x: Operand) -> Tensor | None:
    first = layers[0]
    if not _are_alike(layers) or (activation and first.out_features != layers[1].out_features):
        return None
    if activation and x.device.type == "cuda" and not _has_few_tokens(x):
        return None
    if isinstance(x, Quantized) and (x.zero_points is not None or x.tensor_scale is not None):
        return None
    # A traced call cannot ask, and copies them instead.
    if not (
        is_compiling() or is_observed() or all(map(lie_end_to_end, _parts_of(layers).values()))
    ):
        return None
    matrix, dtype = first.as_matrix(x), first.result_type(x)
    out = joint_gemm(
        matrix if isinstance(matrix, Quantized) else first.narrowed(matrix, dtype),
        [layer.quantized_weight for layer in layers],
        [bias for layer in layers if (bias := layer.bias_for(dtype)) is not None],
        activation,
        dtype,
    )
    return out.view(*x.shape[:-1], out.shape[1])


def _has_few_tokens(x: Operand) -> bool:
    """An exported program may have to serve any number, so it must not ask."""
    return not is_exporting() and math.prod(x.shape[:-1]) <= _MOST_GATED_TOKENS


def _are_alike(layers: Sequence[Linear]) -> bool:
    """They must also have no scale or order that belongs to a whole layer."""
    kinds = [_kind_of(layer) for layer in layers]
    return all(kind == kinds[0] for kind in kinds) and all(
        layer.block[0] > 0
        and layer.out_features > 0
        and layer.out_features % layer.block[0] == 0
        and layer.weight_tensor_scale is None
        and layer.input_scale is None
        and layer.k_order is None
        and not isinstance(layer.bias, torch.nn.Parameter)
        for layer in layers
    )


def _kind_of(layer: Linear) -> tuple[object, ...]:
    tensors = [getattr(layer, name) for name in _BY_ROWS]
    types = [None if tensor is None else (tensor.dtype, tensor.device) for tensor in tensors]
    return layer.recipe, layer.in_features, layer.out_dtype, types


def _parts_of(layers: Sequence[Linear]) -> dict[str, list[Tensor]]:
    names = [name for name in _BY_ROWS if getattr(layers[0], name) is not None]
    return {name: [getattr(layer, name) for layer in layers] for name in names}
