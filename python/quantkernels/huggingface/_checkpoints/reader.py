"""Finds the layers that a checkpoint has quantised, and reads their weights."""

import re
from collections import defaultdict
from collections.abc import Iterator

import torch
from torch.nn import Module, ModuleList, Parameter
from transformers import PreTrainedModel

from quantkernels.huggingface._checkpoints.files import REAL, Files, Parts
from quantkernels.huggingface._checkpoints.format import Format
from quantkernels.huggingface._checkpoints.names import SPELLINGS, Names
from quantkernels.huggingface._checkpoints.stacking import stack
from quantkernels.huggingface._layers import Layer, Weight, as_layer

_KV_CACHE_SCALE = re.compile(r"\.(q|k|v|kv|prob)_(scale|zero_point)$")
_QUANTIZED_PART = re.compile(r"(scale|zero|qweight|g_idx|packed|_blocks)[^.]*$")
_BIASES = ("bias", "weight_bias")


def belongs_to_quantized_weight(key: str) -> bool:
    return bool(_QUANTIZED_PART.search(key)) and not _KV_CACHE_SCALE.search(key)


class Reader:
    """Refuses a checkpoint with a quantised tensor that none of `layers` accounts for.

    Attributes:
        layers: The quantised ones, by name.
    """

    def __init__(self, model: PreTrainedModel, files: Files, form: Format) -> None:
        self._files, self._format, self._names = files, form, Names(model)
        self._keys: dict[str, dict[str, str]] = defaultdict(dict)
        self._name_on_disk: dict[str, str] = {}
        for key in files.keys:
            if not _KV_CACHE_SCALE.search(key):
                on_disk, weight, part = self._names.locate(key)
                self._keys[weight][part], self._name_on_disk[weight] = key, on_disk
        self.layers = {
            name: layer
            for name, module in model.named_modules()
            if (layer := as_layer(module))
            and any(map(self._is_quantized, self._keys_of(name, layer)))
        }
        self._require_all_understood(model)

    def nbytes(self, name: str) -> int:
        return sum(map(self._files.nbytes, self._keys_of(name, self.layers[name])))

    def ignored_keys(self) -> set[str]:
        """Patterns for the keys that transformers need not report as unexpected."""
        return {_KV_CACHE_SCALE.pattern, *(re.escape(f"{name}.") for name in self.layers)}

    def read(self, name: str, device: torch.device) -> dict[str, Weight]:
        layer = self.layers[name]
        if layer.gating is None:
            self._add_bias(name, layer, device)
        weights = {}
        for weight in layer.weights:
            shape = layer.shape(weight)
            if experts := self._experts_of(name, layer, weight):
                matrix = shape[1] // len(experts[0]), shape[2]
                read = [[self._read(each, matrix, device) for each in expert] for expert in experts]
                weights[weight] = stack(name, read)
            else:
                weights[weight] = self._read(f"{name}.{weight}", tuple(shape), device, *_BIASES)
        return weights

    def _read(
        self, weight: str, shape: tuple[int, ...], device: torch.device, *read: str
    ) -> Weight:
        """`read` are the parts that have been dealt with."""
        name = self._name_on_disk.get(weight, weight.removesuffix(".weight"))
        if len(shape) == 3 and not self._format.has_stacks:
            raise NotImplementedError(
                f"from_pretrained: {name} is a stack of experts, which is not understood in this "
                "format; known is a matrix for each expert"
            )
        parts = Parts(self._files, name, self._keys[weight], shape, device)
        parts.drop(*read)
        result = self._format.read(parts)
        parts.require_all_used()
        return result

    def _add_bias(self, name: str, layer: Layer, device: torch.device) -> None:
        """AutoGPTQ writes a bias of zeros for a layer that has none."""
        keys = self._keys[f"{name}.weight"]
        if "bias" in keys and getattr(layer.module, "bias", None) is None:
            parts = Parts(self._files, name, keys, layer.shape("weight"), device)
            if (bias := parts.take("bias", REAL, parts.shape[0])).any():
                layer.module.bias = Parameter(bias)

    def _experts_of(self, name: str, layer: Layer, weight: str) -> list[list[str]]:
        """The names of each expert's matrices, if the checkpoint holds them apart."""
        if layer.gating is not None and layer.gating[1] == "first":
            for spelling in SPELLINGS:
                experts = [
                    [f"{name}.{expert}.{matrix}.weight" for matrix in spelling[weight]]
                    for expert in range(layer.shape(weight)[0])
                ]
                if any(expert[0] in self._name_on_disk for expert in experts):
                    return experts
        return []

    def _keys_of(self, name: str, layer: Layer) -> Iterator[str]:
        for weight in layer.weights:
            for expert in self._experts_of(name, layer, weight) or [[f"{name}.{weight}"]]:
                for matrix in expert:
                    yield from self._keys[matrix].values()

    def _is_quantized(self, key: str) -> bool:
        is_codes = key.endswith((".weight", "_proj")) and self._files.is_narrow(key)
        return is_codes or belongs_to_quantized_weight(key)

    def _require_all_understood(self, model: PreTrainedModel) -> None:
        for name, layer in self.layers.items():
            is_foreign = layer.gating is None and not self._format.has_stacks
            if is_foreign and self._names.is_converted(f"{name}.weight"):
                raise NotImplementedError(
                    f"from_pretrained: {name} is quantised, but transformers rearranges it"
                )
        read = {key for name, layer in self.layers.items() for key in self._keys_of(name, layer)}
        own, ours = model.state_dict().keys(), {layer.module for layer in self.layers.values()}
        for key in sorted({*self._files.keys} - read):
            name = self._names.rename(key)
            owner = _owner(model, name)
            if owner in ours and not _KV_CACHE_SCALE.search(key):
                raise NotImplementedError(f"from_pretrained: {key} is not understood")
            if not self._is_quantized(key) or (name in own and not self._files.is_narrow(key)):
                continue
            # A whole layer that the model lacks, such as one for multi-token prediction, is left.
            if not isinstance(owner, (ModuleList, PreTrainedModel)):
                raise NotImplementedError(
                    f"from_pretrained: {key} is not understood; it belongs to a "
                    f"{type(owner).__name__}, and only linear layers and experts may be quantised"
                )


def _owner(module: Module, key: str) -> Module:
    """The innermost module on the key's path."""
    for word in key.split("."):
        if not isinstance(child := getattr(module, word, None), Module):
            break
        module = child
    return module
