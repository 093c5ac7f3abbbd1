"""The quantiser that quantises each weight as transformers loads it."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from transformers import PreTrainedModel
from transformers.core_model_loading import ConversionOps
from transformers.quantizers.auto import register_quantizer
from transformers.utils.quantization_config import QuantizationConfigMixin

from quantkernels._core.arguments import DType
from quantkernels.huggingface._conversion import convert, try_out
from quantkernels.huggingface._device_maps import refuse_offloading
from quantkernels.huggingface._layers import Layer, Weight
from quantkernels.huggingface._model import read_model_recipe
from quantkernels.huggingface._saving import Quantizer, unmark
from quantkernels.huggingface._selection import select
from quantkernels.nn._skipping import find_skipped

_METHOD = "quantkernels_recipe"


class QuantizationConfig(QuantizationConfigMixin):  # type: ignore[misc]
    """Makes `from_pretrained` quantise as it loads. The arguments are those of `quantize_model`."""

    def __init__(
        self,
        dtype: DType = "e4m3",
        *,
        scale_mode: str = "row",
        weight_only: bool = False,
        activations: DType | None = None,
        group_size: int | None = None,
        hadamard: bool | None = None,
        skip: str | Iterable[str] | None = None,
    ) -> None:
        self.quant_method = _METHOD
        self.recipe = read_model_recipe(
            "QuantizationConfig", dtype, scale_mode, weight_only, activations, group_size, hadamard
        )
        self.skip = list(skip) if isinstance(skip, Iterable) and not isinstance(skip, str) else skip

    def to_dict(self) -> dict[str, Any]:
        return {"quant_method": _METHOD, **vars(self.recipe), "skip": self.skip}


@register_quantizer(_METHOD)
class RecipeLoader(Quantizer):
    def validate_environment(self, *_: object, device_map: object = None, **__: object) -> None:
        refuse_offloading(device_map)
        self._recipe = self.quantization_config.recipe

    def param_needs_quantization(self, _model: Module, param_name: str, **_: object) -> bool:
        return param_name in self._layer_of

    def param_element_size(self, _model: Module, param_name: str, param: Tensor) -> float:
        is_ours = param_name in self._layer_of
        return float(self._recipe.bytes_per_weight) if is_ours else param.element_size()

    def get_quantize_ops(self) -> "_Quantize":
        return _Quantize(self)

    def keep_quantized(self, name: str, weight: Tensor) -> Tensor:
        """Gives what the model holds meanwhile: for one of our weights, an empty tensor."""
        if name not in self._layer_of:
            return weight
        layer, attribute = self._layer_of[name], name.rpartition(".")[2]
        if weight.shape != (shape := layer.module.get_parameter(attribute).shape):
            self._faults.append(f"{name} has shape {list(weight.shape)}, not {list(shape)}")
        else:
            self._weights[layer][attribute] = layer.quantize(weight, self._recipe)
        # Otherwise the model's `_init_weights` runs on the empty tensor.
        layer.module._is_hf_initialized = True  # type: ignore[assignment]
        return weight.new_empty(0)

    def _process_model_before_weight_loading(self, model: PreTrainedModel, **_: object) -> None:
        with torch.device("cpu"):  # transformers builds the model on the meta device.
            skipped = find_skipped("quantize_model", model, self.quantization_config.skip)
            self._selection = select(model, skipped, self._recipe)
            try_out(self._recipe, model.dtype, torch.device("cpu"))
        # Tied weights must be whole when transformers ties them, so they are quantised last.
        tied = {*model.all_tied_weights_keys, *model.all_tied_weights_keys.values()}
        name_of = {module: name for name, module in model.named_modules()}
        self._layer_of = {
            name: layer
            for layer in self._selection.layers
            for weight in layer.weights
            if (name := f"{name_of[layer.module]}.{weight}") not in tied
        }
        self._weights: dict[Layer, dict[str, Weight]] = defaultdict(dict)
        self._faults: list[str] = []  # transformers hides what a conversion raises.

    def _process_model_after_weight_loading(self, model: PreTrainedModel, **_: object) -> None:
        if self._faults:
            raise ValueError(
                f"from_pretrained: the checkpoint's {self._faults[0]} as in its config"
            )

        def replace(layer: Layer) -> Module:
            held = {name: layer.module.get_parameter(name) for name in layer.weights}
            weights = self._weights.pop(layer, {})
            for name in held.keys() - weights.keys():
                weights[name] = layer.quantize(held[name], self._recipe)
            return layer.replacement(weights, held[layer.weights[0]].dtype)

        convert(model, self._selection.layers, replace, self._selection.norms)
        unmark(model)


class _Quantize(ConversionOps):  # type: ignore[misc]
    def __init__(self, loader: RecipeLoader) -> None:
        self._loader = loader

    def convert(self, tensors: dict[str, Tensor | list[Tensor]], **_: object) -> dict[str, Tensor]:
        return {
            name: self._loader.keep_quantized(name, each[0] if isinstance(each, list) else each)
            for name, each in tensors.items()
        }
