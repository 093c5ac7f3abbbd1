"""Decides which of a model's layers are converted, and why the others are kept."""

from dataclasses import dataclass, field

from torch.nn import Module
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D

from quantkernels._core.arguments import REAL_TYPES
from quantkernels.huggingface._layers import Layer, as_layer
from quantkernels.huggingface._norms import Formula, recognize
from quantkernels.nn._fp8_products import FP8Layer
from quantkernels.nn._projection import Projection
from quantkernels.nn._recipe import Recipe

# RWKV writes to these layers' weights when it runs.
_RESCALED = ("RwkvSelfAttention.output", "RwkvFeedForward.value")


@dataclass
class Selection:
    """What to convert and what to keep.

    Attributes:
        layers: Linear layers and stacks of experts.
        kept: The modules that a rule keeps in the model's type, each with the report's heading.
    """

    layers: list[Layer] = field(default_factory=list)
    norms: dict[Module, Formula] = field(default_factory=dict)
    kept: dict[Module, str] = field(default_factory=dict)


def select(model: Module, skipped: set[Module], recipe: Recipe) -> Selection:
    if any(isinstance(module, Projection) for module in model.modules()):
        raise ValueError("quantize_model: model is quantised already; load it again")
    if any(isinstance(module, FP8Layer) for module in model.modules()):
        raise ValueError(
            "quantize_model: model has layers that train in FP8; save and load it first"
        )
    selection = Selection(kept=find_kept(model) | dict.fromkeys(skipped, "skipped"))
    for module in model.modules():
        if module in selection.kept or module is model:
            continue
        if layer := as_layer(module):
            # Two 4-bit codes share a byte.
            if not (
                recipe.is_four_bit and any(layer.shape(name)[-1] % 2 for name in layer.weights)
            ):
                selection.layers.append(layer)
        elif formula := recognize(module):
            selection.norms[module] = formula
    if not selection.layers:
        raise ValueError(
            f"quantize_model: {type(model).__name__} has no nn.Linear or Conv1D outside its head"
            + (" and skip; skip less" if skipped else "; subclasses of them are not swapped")
        )
    return selection


def find_kept(model: Module) -> dict[Module, str]:
    kept: dict[Module, str] = {}
    for parent in model.modules():
        for name, child in parent.named_children():
            if heading := _heading_if_kept(parent, name, child):
                kept |= dict.fromkeys(child.modules(), heading)
    if not isinstance(model, PreTrainedModel):
        return kept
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
        # A LoRA of `target_parameters`, as on experts, is added to the weight on each call.
        changes_weight = hasattr(parent, "parameter_name")
        return "adapters" if name != "base_layer" or reads_weight or changes_weight else None
    return "other" if f"{type(parent).__name__}.{name}" in _RESCALED else None


def require_replaceable(model: Module, selection: Selection) -> None:
    chosen = {*selection.norms, *(layer.module for layer in selection.layers)}
    for name, module in model.named_modules():
        if module not in chosen:
            continue
        if _has_hooks(module) or "forward" in vars(module):
            raise ValueError(
                f"quantize_model: {name} has a hook, which its replacement would lose; quantise "
                "the model before hooking or dispatching it, or add the name to skip"
            )
        for key, weight in module.named_parameters(name):
            if weight.is_meta or weight.dtype not in REAL_TYPES.values():
                raise ValueError(
                    f"quantize_model: {key} is {weight.dtype} on {weight.device}; load it in fp32, "
                    "fp16 or bf16 on the CPU or a GPU"
                )


def _has_hooks(module: Module) -> bool:
    """PyTorch shows a module's hooks only to the handle of another."""
    with (
        module.register_forward_pre_hook(lambda *_: None) as before,
        module.register_forward_hook(lambda *_: None) as after,
    ):
        return any(len(handle.hooks_dict_ref() or ()) > 1 for handle in (before, after))
