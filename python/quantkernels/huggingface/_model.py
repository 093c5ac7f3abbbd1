"""Swaps a model's layers for quantised ones."""

from collections.abc import Iterable
from functools import partial

import torch
from torch.nn import Module
from transformers import PreTrainedModel

from quantkernels._core.arguments import DType, read_flag, read_format
from quantkernels.huggingface._calibration import Wanted, quantize_attention
from quantkernels.huggingface._calibration_inputs import Calibration, read_batches
from quantkernels.huggingface._conversion import convert, try_out
from quantkernels.huggingface._layers import Layer, is_linear
from quantkernels.huggingface._report import Report, make_report
from quantkernels.huggingface._selection import require_replaceable, select
from quantkernels.huggingface._state_dicts import expect_quantized_weight
from quantkernels.nn._recipe import Recipe, read_recipe
from quantkernels.nn._skipping import find_skipped

DTYPES = ("e4m3", "e4m3fnuz", "int8", "int4", "mxfp4", "nvfp4", "mxfp8")


def quantize_model(
    model: Module,
    dtype: DType = "e4m3",
    *,
    scale_mode: str = "row",
    weight_only: bool = False,
    activations: DType | None = None,
    group_size: int | None = None,
    hadamard: bool | None = None,
    attention: bool = False,
    kv_cache: DType | None = None,
    calibration: Calibration | None = None,
    skip: str | Iterable[str] | None = None,
) -> Report:
    """Quantises a model's linear layers and experts in place, for inference, and swaps its norms.

    Embeddings, the head, MoE routers and adapters keep their type. So does a layer that computes
    anything but a plain linear map or norm. A model that is refused is left as it was.

    Args:
        model: A transformers model in fp32, fp16 or bf16, PEFT's wrapper of one, or any module.
        dtype: The weights' type: e4m3, e4m3fnuz, int8, int4, mxfp4, nvfp4 or mxfp8.
        scale_mode: "tensor", "row" or "block", as in `quantkernels.nn.Linear`.
        weight_only: Leaves the activations in 16 bits, as 4-bit weights do anyway.
        activations: e4m3 or int8, to quantise them under 4-bit weights (W4A8).
        group_size: int4 weights per scale and zero point: 32 (default), 64, 128, or 0 for a row.
        hadamard: Rotates weights and activations, which spreads outliers. The default for int8
            with row scales.
        attention: Also quantises attention's Q and K to int8, after a fixed mean and smoothing.
            The model runs once to calibrate them.
        kv_cache: "int8" holds the KV cache of a decoder-only model in 8 bits, after the same mean
            and smoothing.
        calibration: Data for that run, instead of random inputs: a tensor of its main input,
            a mapping of its keywords, or several of either.
        skip: Names of modules that keep the model's type, with all their layers and attention. They
            may be globs, and may leave out their parents: "down_proj", "layers.0", "layers.*.mlp".

    Returns:
        What was converted and what was kept, with their shares of the weights.
    """
    if hasattr(model, "get_base_model"):
        model = model.get_base_model()  # type: ignore[operator]
    if not isinstance(model, Module) or is_linear(model):
        raise ValueError(
            f"quantize_model: model is of type {type(model).__name__}; use a module that holds "
            "linear layers"
        )
    recipe = read_model_recipe(
        "quantize_model", dtype, scale_mode, weight_only, activations, group_size, hadamard
    )
    attention = read_flag("quantize_model: attention", attention)
    if kv_cache is not None:
        read_format("quantize_model: kv_cache", kv_cache, ["int8"])
    wanted = Wanted(attention, kv_cache is not None)
    if any(wanted) and not isinstance(model, PreTrainedModel):
        raise ValueError(f"quantize_model: {wanted.given} needs a transformers model")
    if calibration is not None and not any(wanted):
        raise ValueError(
            "quantize_model: calibration serves only attention and the KV cache; pass "
            'attention=True or kv_cache="int8"'
        )
    batches = None if calibration is None else read_batches(model, calibration)

    skipped = find_skipped("quantize_model", model, skip)
    selection = select(model, skipped, recipe)
    require_replaceable(model, selection)
    for weight_type, device in _places(selection.layers):
        try_out(recipe, weight_type, device)
    attention_layers = quantize_attention(model, batches, skipped, wanted) if any(wanted) else []

    convert(model, selection.layers, partial(_quantized, recipe), selection.norms)
    for module in model.modules():
        if is_linear(module):
            expect_quantized_weight(module, recipe.scale_mode)
    return make_report(model, selection.kept, attention_layers if attention else [])


def read_model_recipe(
    caller: str,
    dtype: DType,
    scale_mode: str,
    weight_only: bool,
    activations: DType | None,
    group_size: int | None,
    hadamard: bool | None,
) -> Recipe:
    name = read_format(f"{caller}: dtype", dtype, DTYPES)
    return read_recipe(caller, name, scale_mode, weight_only, activations, group_size, hadamard)


def _places(layers: list[Layer]) -> set[tuple[torch.dtype, torch.device]]:
    weights = (layer.module.get_parameter(layer.weights[0]) for layer in layers)
    return {(weight.dtype, weight.device) for weight in weights}


def _quantized(recipe: Recipe, layer: Layer) -> Module:
    real = {name: layer.module.get_parameter(name) for name in layer.weights}
    weights = {name: layer.quantize(weight, recipe) for name, weight in real.items()}
    return layer.replacement(weights, real[layer.weights[0]].dtype)
