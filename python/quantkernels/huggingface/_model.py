"""Swaps a model's layers for quantised ones."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

import torch
from torch.nn import Module
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D

from quantkernels import nn
from quantkernels._core.arguments import REAL_TYPES, DType, read_flag, read_format
from quantkernels.huggingface._attention import MODEL_FORMATS, SKIPPED, implementation_name
from quantkernels.huggingface._norms import Formula, recognize
from quantkernels.nn._scale_modes import read_scale_mode

_LLAMA = {"input_layernorm": "self_attn", "post_attention_layernorm": "mlp"}
_GEMMA2 = {"input_layernorm": "self_attn", "pre_feedforward_layernorm": "mlp"}
# In these blocks a norm's result goes only to the linear layers of the sibling named beside it, so
# the norm can quantise it for them.
NORM_READERS = {
    "GPT2Block": {"ln_1": "attn", "ln_2": "mlp"},
    "LlamaDecoderLayer": _LLAMA,
    "MistralDecoderLayer": _LLAMA,
    "Qwen2DecoderLayer": _LLAMA,
    "Qwen3DecoderLayer": _LLAMA,
    "Phi3DecoderLayer": _LLAMA,
    "GemmaDecoderLayer": _LLAMA,
    "Gemma2DecoderLayer": _GEMMA2,
    "Gemma3DecoderLayer": _GEMMA2,
}


def quantize_model(
    model: PreTrainedModel,
    dtype: DType = "e4m3",
    *,
    scale_mode: str = "row",
    attention: bool = True,
    skip: str | Iterable[str] | None = None,
) -> None:
    """Moves a model's linear layers, norms and attention to 8 bits in place, for inference.

    The embeddings and the head keep their type. So does a layer that computes anything but a plain
    linear map or norm; `print(model)` shows which were swapped.

    Args:
        model: A loaded model, in fp32, fp16 or bf16.
        dtype: e4m3, e4m3fnuz or int8.
        scale_mode: "tensor", "row" or "block", as in `quantkernels.nn.Linear`. Attention's scales
            are then per tensor, per head of a sequence, or per 128 tokens of that.
        attention: False leaves the model's attention implementation as it is.
        skip: Names of modules that keep the model's type, with all their layers and attention. They
            may be globs, and may leave out their parents: "down_proj", "layers.0", "layers.*.mlp".
    """
    if not isinstance(model, PreTrainedModel):
        raise ValueError(
            f"quantize_model: model is of type {type(model).__name__}; use a PreTrainedModel"
        )
    dtype = read_format("quantize_model: dtype", dtype)
    if dtype not in MODEL_FORMATS:
        raise ValueError(f"quantize_model: dtype is {dtype}; use one of {', '.join(MODEL_FORMATS)}")
    scale_mode = read_scale_mode("quantize_model: scale_mode", scale_mode)
    attention = read_flag("quantize_model: attention", attention)

    skipped = _find_skipped(model, _read_skip(skip))
    linears, norms = _choose_layers(model, skipped)
    # A type that this build lacks is refused here, before anything has changed.
    _replace_linear(model.get_submodule(linears[0][0]), dtype, scale_mode)
    if attention:
        _set_attention(model, implementation_name(dtype, scale_mode))
        for module in skipped:
            setattr(module, SKIPPED, True)
    # One at a time, so that each weight is freed before the next is quantised.
    for names in linears:
        _install(model, names, _replace_linear(model.get_submodule(names[0]), dtype, scale_mode))
    for names, formula in norms:
        quantize_to = dtype if all(_feeds_only_ours(model, name) for name in names) else None
        _install(
            model, names, formula.replace(model.get_submodule(names[0]), quantize_to, scale_mode)
        )
    for module in model.modules():
        if isinstance(module, PreTrainedModel):
            setattr(module, "save_pretrained", _refuse_to_save)  # noqa: B010


def _refuse_to_save(*_arguments: object, **_options: object) -> None:
    raise NotImplementedError(
        "save_pretrained: from_pretrained would not read this model's 8-bit weights, and leave "
        "those layers random; save before quantize_model, or save the state_dict"
    )


def _read_skip(skip: object) -> list[str]:
    if skip is None:
        return []
    patterns = []
    for pattern in skip if isinstance(skip, Iterable) and not isinstance(skip, str) else [skip]:
        if not isinstance(pattern, str):
            raise ValueError(
                f"quantize_model: skip has a value of type {type(pattern).__name__}; use modules' "
                'names, such as "down_proj"'
            )
        patterns.append(pattern)
    return patterns


def _find_skipped(model: Module, patterns: Iterable[str]) -> set[Module]:
    skipped: set[Module] = set()
    for pattern in patterns:
        matched = [
            module
            for name, module in model.named_modules(remove_duplicate=False)
            if fnmatchcase(f".{name}", f"*.{pattern}")
        ]
        if not matched:
            raise ValueError(
                f"quantize_model: skip has {pattern!r}, which names no module; see print(model)"
            )
        skipped.update(inner for module in matched for inner in module.modules())
    return skipped


def _choose_layers(
    model: PreTrainedModel, skipped: set[Module]
) -> tuple[list[list[str]], list[tuple[list[str], Formula]]]:
    """The linear layers and the norms to swap, each by all the names that it has."""
    names_of: dict[Module, list[str]] = {}
    for name, module in model.named_modules(remove_duplicate=False):
        names_of.setdefault(module, []).append(name)
    if any(isinstance(module, nn.Linear) for module in names_of):
        raise ValueError("quantize_model: model is quantised already; load it again")

    chosen = set(model.base_model.modules()) - {model.get_output_embeddings()} - skipped
    linears, norms = [], []
    for module, names in names_of.items():
        if module in chosen and type(module) in (torch.nn.Linear, Conv1D):
            _require_replaceable(names[0], module)
            linears.append(names)
        elif module in chosen and (formula := recognize(module)):
            _require_replaceable(names[0], module)
            norms.append((names, formula))
    if not linears:
        raise ValueError(
            f"quantize_model: {type(model).__name__} has no nn.Linear or Conv1D outside its head"
            + (" and skip; skip less" if skipped else "; subclasses of them are not swapped")
        )
    return linears, norms


def _require_replaceable(name: str, module: Module) -> None:
    if module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module):
        raise ValueError(
            f"quantize_model: {name} has a hook, which its replacement would lose; quantise the "
            "model before hooking or dispatching it, or add the name to skip"
        )
    weight = module.get_parameter("weight")
    if weight.is_meta or weight.dtype not in REAL_TYPES.values():
        raise ValueError(
            f"quantize_model: {name}.weight is {weight.dtype} on {weight.device}; load it in fp32, "
            "fp16 or bf16 on the CPU or a GPU"
        )


def _set_attention(model: PreTrainedModel, name: str) -> None:
    model.set_attn_implementation(name)
    if model.config._attn_implementation != name:
        raise NotImplementedError(
            f"quantize_model: {type(model).__name__} has attention of its own, which transformers "
            "cannot replace; pass attention=False"
        )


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


def _feeds_only_ours(model: Module, norm_name: str) -> bool:
    block_name, _, attribute = norm_name.rpartition(".")
    block = model.get_submodule(block_name)
    reader = NORM_READERS.get(type(block).__name__, {}).get(attribute)
    # Code from a model's repository may reuse a class name, and adapters add layers of their own.
    if reader is None or not type(block).__module__.startswith("transformers.models."):
        return False
    return all(
        isinstance(part, nn.Linear) or all(weight.dim() == 1 for weight in part.parameters())
        for part in block.get_submodule(reader).children()
    )
