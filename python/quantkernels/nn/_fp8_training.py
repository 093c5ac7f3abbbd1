"""Moving a whole model's training to FP8."""

from collections.abc import Iterable

import torch
from torch.nn import Module

from quantkernels._core.arguments import DType
from quantkernels._core.private import has_own_hooks
from quantkernels.nn._fp8_experts import FP8Experts
from quantkernels.nn._fp8_linear import FP8Linear
from quantkernels.nn._fp8_products import FP8Layer
from quantkernels.nn._mixins import mixed
from quantkernels.nn._skipping import find_skipped
from quantkernels.nn._stacked import gating_of


def convert_to_fp8(
    model: Module,
    *,
    scaling: str = "row",
    dtype: DType = "e4m3",
    skip: str | Iterable[str] | None = None,
) -> list[str]:
    """Replaces the model's linear layers and stacked experts, and returns their names.

    A `torch.nn.Linear` becomes an `FP8Linear`, and transformers' experts become `FP8Experts`.
    The layers share their parameters with the old ones, so an optimiser or a tie stays valid.
    Convert before FSDP or torch.compile. A refused model is left unchanged.

    Args:
        scaling: As in `FP8Linear`, and so is `dtype`.
        skip: Names or globs of modules to leave. A transformers model's head is always left.
    """
    skipped = find_skipped("convert_to_fp8", model, skip)
    if hasattr(model, "get_output_embeddings"):
        skipped.add(model.get_output_embeddings())  # type: ignore[operator]
    chosen = {
        name: module
        for name, module in model.named_modules(remove_duplicate=False)
        if name and module not in skipped and (type(module) is torch.nn.Linear or gating_of(module))
    }
    if not chosen:
        raise ValueError(
            "convert_to_fp8: the model holds no torch.nn.Linear that is not skipped; subclasses "
            "of it are not swapped"
        )
    for name, layer in chosen.items():
        if has_own_hooks(layer):
            raise ValueError(f"convert_to_fp8: {name} has a hook, which would be lost; skip it")
    replacements = {
        layer: _replacement(layer, scaling, dtype).train(layer.training)
        for layer in chosen.values()
    }
    for name, layer in chosen.items():
        model.set_submodule(name, replacements[layer])
    return list(chosen)


def _replacement(layer: Module, scaling: str, dtype: DType) -> FP8Layer:
    gating = gating_of(layer)
    if gating is None:
        assert isinstance(layer, torch.nn.Linear)
        return FP8Linear(layer.weight, layer.bias, scaling=scaling, dtype=dtype)
    original: type = type(layer)
    # transformers initialises a module by its class, as after `to_empty`.
    kind: type[FP8Experts] = mixed(FP8Experts, original, f"FP8{original.__name__}")
    return kind(
        **dict(layer.named_parameters()),
        activation=gating[0],
        gate=gating[1],
        transposed=bool(layer.is_transposed),
        scaling=scaling,
        dtype=dtype,
    )


def update_fp8_scales(model: Module) -> None:
    """Ends a step for the layers with delayed scaling. Call it after the optimiser's step."""
    for module in model.modules():
        if isinstance(module, FP8Layer):
            module.update_scales()
