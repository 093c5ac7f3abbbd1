"""Matches a checkpoint's keys with a model's weights, which transformers may have renamed."""

import re
from collections.abc import Iterable

from transformers import PreTrainedModel
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import Concatenate, MergeModulelist, WeightConverter

# What checkpoints call an expert's matrices, for each of the model's stacks.
SPELLINGS = (
    {"gate_up_proj": ("gate_proj", "up_proj"), "down_proj": ("down_proj",)},
    {"gate_up_proj": ("w1", "w3"), "down_proj": ("w2",)},
)
_STACK = re.compile(r"(.*\.(?:gate_up_proj|down_proj))(_\w+)?")
_EXPERT = re.compile(r"\.\d+\.\w+\.weight$")


class Names:
    def __init__(self, model: PreTrainedModel) -> None:
        transforms = get_model_conversion_mapping(model)
        self._converters = [each for each in transforms if isinstance(each, WeightConverter)]
        self._renamings = [each for each in transforms if not isinstance(each, WeightConverter)]
        self._prefix = f"{model.base_model_prefix}."
        self._known = {*model.state_dict(), *dict(model.named_modules())}

    def locate(self, key: str) -> tuple[str, str, str]:
        """The layer's name in the checkpoint, its weight's in the model, and the key's part."""
        if stack := _STACK.fullmatch(key):
            return stack[1], self.rename(stack[1]), f"weight{stack[2] or ''}"
        layer, _, part = key.rpartition(".")
        return layer, self.rename(f"{layer}.weight"), part

    def rename(self, key: str) -> str:
        renamed = key
        for renaming in self._renamings:
            renamed, _ = renaming.rename_source_key(renamed)
        names = renamed, key, self._prefix + renamed, renamed.removeprefix(self._prefix)
        return next((name for name in names if self._is_known(name)), renamed)

    def is_converted(self, weight: str) -> bool:
        """Whether transformers splits, joins or permutes it between the file and the model."""
        converters = [*self._converters, *(each.reverse_transform() for each in self._converters)]
        return any(each.rename_source_key(weight)[1] is not None for each in converters)

    def spelling(self, experts: str) -> dict[str, tuple[str, ...]] | None:
        """That of the module's matrices, if this model's checkpoints have one for each expert."""
        merges = [each for each in self._converters if _only_merges(each.operations)]
        for spelling in SPELLINGS:
            keys = [f"{experts}.0.{matrix}.weight" for each in spelling.values() for matrix in each]
            if all(any(each.rename_source_key(key)[1] for each in merges) for key in keys):
                return dict(spelling)
        return None

    def _is_known(self, name: str) -> bool:
        owner = _EXPERT.sub("", name)
        return name in self._known or (owner.endswith("experts") and owner in self._known)


def _only_merges(operations: Iterable[object]) -> bool:
    return all(isinstance(each, (MergeModulelist, Concatenate)) for each in operations)
