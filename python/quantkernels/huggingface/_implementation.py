"""Points one model at this library's attention, and no other model with it."""

import copy
from collections.abc import Collection
from typing import Any

from torch.nn import Module
from transformers import PreTrainedConfig, PreTrainedModel

from quantkernels.huggingface._keywords import NAME


def unshare_configs(model: PreTrainedModel) -> None:
    """Gives the model copies of its configs, which other models may share."""
    copies: dict[int, Any] = {}
    for module in model.modules():
        for name, config in list(vars(module).items()):
            if isinstance(config, PreTrainedConfig):
                setattr(module, name, copy.deepcopy(config, copies))


def replace_attention(model: PreTrainedModel, layers: Collection[Module]) -> None:
    """A part with none of `layers`, such as a vision tower that got no image, keeps its own."""
    unshare_configs(model)  # The implementation is one of their fields.
    parts = [module for module in model.modules() if isinstance(module, PreTrainedModel)]
    before = [part.config._attn_implementation for part in parts]
    in_use = {id(part.config) for part in parts if not set(layers).isdisjoint(part.modules())}
    # Each call also sets the parts within, so the outermost comes first.
    for part, own in zip(parts, before, strict=True):
        wanted = NAME if id(part.config) in in_use else own
        if part.config._attn_implementation != wanted and part._can_set_attn_implementation():
            part.set_attn_implementation(wanted)


def uses_ours(model: PreTrainedModel) -> bool:
    parts = (module for module in model.modules() if isinstance(module, PreTrainedModel))
    return any(part.config._attn_implementation == NAME for part in parts)
