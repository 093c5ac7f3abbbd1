"""Swaps a model's layers for quantised ones."""

from collections.abc import Iterable
from functools import partial
from typing import Any

from torch.nn import Module
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D

from quantkernels import nn
from quantkernels._core.arguments import DType, read_flag, read_format
from quantkernels._core.quantized import Quantized
from quantkernels._ops.quantize import dequantize
from quantkernels.huggingface._calibration import quantize_attention
from quantkernels.huggingface._calibration_inputs import Calibration, read_batches
from quantkernels.huggingface._fusion import feeds_only_ours
from quantkernels.huggingface._report import Report, make_report
from quantkernels.huggingface._selection import LINEAR_TYPES, find_skipped, select
from quantkernels.nn._scale_modes import SCALE_MODES, read_scale_mode

_FORMATS = ("e4m3", "e4m3fnuz", "int8")


def quantize_model(
    model: PreTrainedModel,
    dtype: DType = "e4m3",
    *,
    scale_mode: str = "row",
    attention: bool = False,
    calibration: Calibration | None = None,
    skip: str | Iterable[str] | None = None,
) -> Report:
    """Moves a model's linear layers to 8 bits in place, for inference, and swaps its norms.

    Embeddings, the head, MoE routers and adapters keep their type. So does a layer that computes
    anything but a plain linear map or norm. A model that is refused is left as it was.

    Args:
        model: A loaded model in fp32, fp16 or bf16, or PEFT's wrapper of one.
        dtype: The linear layers' type: e4m3, e4m3fnuz or int8.
        scale_mode: "tensor", "row" or "block", as in `quantkernels.nn.Linear`.
        attention: Also quantises attention's Q and K to int8, after a fixed mean and smoothing.
            The model runs once to calibrate them.
        calibration: Data for that run, instead of random inputs: a tensor of its main input,
            a mapping of its keywords, or several of either.
        skip: Names of modules that keep the model's type, with all their layers and attention. They
            may be globs, and may leave out their parents: "down_proj", "layers.0", "layers.*.mlp".

    Returns:
        What was converted and what was kept, with their shares of the weights.
    """
    if hasattr(model, "get_base_model"):
        model = model.get_base_model()
    if not isinstance(model, PreTrainedModel):
        raise ValueError(
            f"quantize_model: model is of type {type(model).__name__}; use a PreTrainedModel"
        )
    dtype = read_format("quantize_model: dtype", dtype)
    if dtype not in _FORMATS:
        raise ValueError(f"quantize_model: dtype is {dtype}; use one of {', '.join(_FORMATS)}")
    scale_mode = read_scale_mode("quantize_model: scale_mode", scale_mode)
    attention = read_flag("quantize_model: attention", attention)
    if calibration is not None and not attention:
        raise ValueError("quantize_model: calibration serves only attention; pass attention=True")
    batches = None if calibration is None else read_batches(model, calibration)

    skipped = find_skipped(model, skip)
    selection = select(model, skipped)
    _try_out([model.get_submodule(names[0]) for names in selection.linears], dtype, scale_mode)
    attention_layers = quantize_attention(model, batches, skipped) if attention else []

    # One at a time, so that each weight is freed before the next is quantised.
    for names in selection.linears:
        _install(model, names, _replace_linear(model.get_submodule(names[0]), dtype, scale_mode))
    for names, formula in selection.norms:
        quantize_to = dtype if all(feeds_only_ours(model, name) for name in names) else None
        _install(
            model, names, formula.replace(model.get_submodule(names[0]), quantize_to, scale_mode)
        )
    for module in model.modules():
        if isinstance(module, PreTrainedModel):
            setattr(module, "save_pretrained", _refuse_to_save)  # noqa: B010
        elif type(module) in LINEAR_TYPES:
            module.register_load_state_dict_pre_hook(partial(_dequantize_saved, scale_mode))
    return make_report(model, selection.kept, attention_layers)


def _try_out(linears: list[Module], dtype: str, scale_mode: str) -> None:
    """Raises if this build or a device lacks a type, before anything has changed."""
    weights = (linear.get_parameter("weight") for linear in linears)
    for weight in {(each.dtype, each.device): each for each in weights}.values():
        zeros = weight.new_zeros(16, 16)
        nn.Linear(zeros, dtype=dtype, scale_mode=scale_mode)(zeros)


def _replace_linear(linear: Module, dtype: str, scale_mode: str) -> nn.Linear:
    weight = linear.get_parameter("weight")
    return nn.Linear(
        weight.T if isinstance(linear, Conv1D) else weight,
        dict(linear.named_parameters()).get("bias"),
        dtype=dtype,
        scale_mode=scale_mode,
    )


def _install(model: Module, names: list[str], replacement: Module) -> None:
    replacement.train(model.get_submodule(names[0]).training)
    for name in names:
        model.set_submodule(name, replacement)


def _refuse_to_save(*_arguments: object, **_options: object) -> None:
    raise NotImplementedError(
        "save_pretrained: from_pretrained would not read this model's 8-bit weights, and leave "
        "those layers random; save before quantize_model, or save the state_dict"
    )


def _dequantize_saved(
    scale_mode: str, linear: Module, state: dict[str, Any], prefix: str, *_: object
) -> None:
    """Lets a layer that keeps its type, such as a router, load a weight saved in 8 bits."""
    keys = f"{prefix}weight_values", f"{prefix}weight_scales"
    if all(key in state for key in keys):
        saved = Quantized(state.pop(keys[0]), state.pop(keys[1]), SCALE_MODES[scale_mode].weight)
        weight = dequantize(saved, linear.get_parameter("weight").dtype)
        state[f"{prefix}weight"] = weight.T if isinstance(linear, Conv1D) else weight
