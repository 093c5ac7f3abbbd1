"""Decides which of a model's layers are converted, and why the others are kept."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

import torch
from torch.nn import Module
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D

from quantkernels import nn
from quantkernels._core.arguments import REAL_TYPES
from quantkernels.huggingface._norms import Formula, recognize

LINEAR_TYPES = (torch.nn.Linear, Conv1D)
# RWKV writes to these layers' weights when it runs.
_RESCALED = ("RwkvSelfAttention.output", "RwkvFeedForward.value")


@dataclass
class Selection:
    """What to convert and what to keep.

    Attributes:
        linears: Each layer by all the names that it has, as are `norms`.
        kept: The modules that a rule keeps in the model's type, each with the report's heading.
    """

    linears: list[list[str]] = field(default_factory=list)
    norms: list[tuple[list[str], Formula]] = field(default_factory=list)
    kept: dict[Module, str] = field(default_factory=dict)


def find_skipped(model: Module, skip: object) -> set[Module]:
    skipped: set[Module] = set()
    if skip is None:
        return skipped
    for pattern in skip if isinstance(skip, Iterable) and not isinstance(skip, str) else [skip]:
        if not isinstance(pattern, str):
            raise ValueError(
                f"quantize_model: skip has a value of type {type(pattern).__name__}; use modules' "
                'names, such as "down_proj"'
            )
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


def select(model: PreTrainedModel, skipped: set[Module]) -> Selection:
    names_of: dict[Module, list[str]] = {}
    for name, module in model.named_modules(remove_duplicate=False):
        names_of.setdefault(module, []).append(name)
    if any(isinstance(module, nn.Linear) for module in names_of):
        raise ValueError("quantize_model: model is quantised already; load it again")

    selection = Selection(kept=_find_kept(model) | dict.fromkeys(skipped, "skipped"))
    for module, names in names_of.items():
        if module in selection.kept:
            continue
        if type(module) in LINEAR_TYPES:
            _require_replaceable(names[0], module)
            selection.linears.append(names)
        elif formula := recognize(module):
            _require_replaceable(names[0], module)
            selection.norms.append((names, formula))
    if not selection.linears:
        raise ValueError(
            f"quantize_model: {type(model).__name__} has no nn.Linear or Conv1D outside its head"
            + (" and skip; skip less" if skipped else "; subclasses of them are not swapped")
        )
    return selection


def _find_kept(model: PreTrainedModel) -> dict[Module, str]:
    kept: dict[Module, str] = {}
    for parent in model.modules():
        for name, child in parent.named_children():
            if heading := _heading_if_kept(parent, name, child):
                kept |= dict.fromkeys(child.modules(), heading)
    body = set(model.base_model.modules()) - {model.get_output_embeddings()}
    return kept | {module: "head" for module in model.modules() if module not in body}


def _heading_if_kept(parent: Module, name: str, child: Module) -> str | None:
    # A router is tiny, and its roundings would send tokens to other experts.
    is_gate = name in ("gate", "shared_expert_gate") and hasattr(parent, "experts")
    if is_gate or "router" in name or "Router" in type(child).__name__:
        return "MoE routers"
    if hasattr(parent, "get_base_layer"):  # One of PEFT's wrappers.
        # Adapters other than plain LoRA may read the weight, which a Conv1D holds transposed.
        reads_weight = isinstance(child, Conv1D) and getattr(parent, "lora_variant", True)
        return "adapters" if name != "base_layer" or reads_weight else None
    return "other" if f"{type(parent).__name__}.{name}" in _RESCALED else None


def _require_replaceable(name: str, module: Module) -> None:
    if _has_hooks(module) or "forward" in vars(module):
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


def _has_hooks(module: Module) -> bool:
    """PyTorch shows a module's hooks only to the handle of another."""
    with (
        module.register_forward_pre_hook(lambda *_: None) as before,
        module.register_forward_hook(lambda *_: None) as after,
    ):
        return any(len(handle.hooks_dict_ref() or ()) > 1 for handle in (before, after))
