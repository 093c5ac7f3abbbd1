"""The quantiser that loads a quantised checkpoint.

transformers loads all that is not quantised, and this reads the rest afterwards. Its loader would
cast the scales to the model's type, and merge each expert's parts as if they were weights.
"""

from itertools import chain
from typing import Any

import torch
from torch.nn import Module
from transformers import PreTrainedModel
from transformers.quantizers.auto import register_quantization_config, register_quantizer
from transformers.utils.quantization_config import QuantizationConfigMixin

from quantkernels.huggingface._checkpoints import (
    awq,
    cache_scales,
    compressed,
    fp8,
    gptq,
    modelopt,
    mxfp4,
    native,
)
from quantkernels.huggingface._checkpoints.files import SAVE_ID, Files
from quantkernels.huggingface._checkpoints.format import Format, Settings, choice
from quantkernels.huggingface._checkpoints.reader import Reader
from quantkernels.huggingface._conversion import convert
from quantkernels.huggingface._device_maps import refuse_offloading
from quantkernels.huggingface._implementation import replace_attention
from quantkernels.huggingface._int8_attention import Int8Attention
from quantkernels.huggingface._int8_cache import Int8Cache
from quantkernels.huggingface._layers import Layer
from quantkernels.huggingface._norms import recognize
from quantkernels.huggingface._saving import Quantizer, unmark
from quantkernels.huggingface._selection import find_kept

_FORMATS: dict[str, type[Format]] = {
    "fp8": fp8.FineGrainedFp8,
    "compressed-tensors": compressed.CompressedTensors,
    "awq": awq.Awq,
    "gptq": gptq.Gptq,
    "mxfp4": mxfp4.Mxfp4,
    "modelopt": modelopt.ModelOpt,
    native.METHOD: native.Native,
}
_ATTENTION_PARTS = {kind.attribute: kind for kind in (Int8Attention, Int8Cache)}


def as_ours(settings: Settings, has_fp8_cache: bool) -> dict[str, Any]:
    """A checkpoint's own `quant_method` would choose transformers' quantiser for it."""
    return {"quant_method": native.METHOD, "checkpoint": dict(settings), "fp8_cache": has_fp8_cache}


@register_quantization_config(native.METHOD)
class CheckpointConfig(QuantizationConfigMixin):  # type: ignore[misc]
    def __init__(
        self, checkpoint: Settings | None = None, fp8_cache: bool = False, **settings: object
    ) -> None:
        self.fp8_cache = fp8_cache
        self.quant_method, self.checkpoint = native.METHOD, checkpoint or settings


@register_quantizer(native.METHOD)
class CheckpointLoader(Quantizer):
    def validate_environment(self, *_: object, device_map: object = None, **__: object) -> None:
        refuse_offloading(device_map)
        # What transformers loads is plain. Otherwise it leaves renamed tensors in the file's type.
        self.pre_quantized = False
        settings = self.quantization_config.checkpoint
        try:
            self._format = _FORMATS[choice(settings, "quant_method", _FORMATS)](settings)
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise ValueError(
                f"from_pretrained: the checkpoint's quantization_config is malformed ({error!r})"
            ) from error

    def _process_model_before_weight_loading(
        self, model: PreTrainedModel, checkpoint_files: list[str], **_: object
    ) -> None:
        self._attention = []
        for name, shape in self._format.attention.items():
            parent, _dot, attribute = name.rpartition(".")
            statistics = (torch.empty(shape, dtype=torch.float32) for _ in range(2))
            self._attention.append(model.get_submodule(parent))
            _ATTENTION_PARTS[attribute](*statistics).attach(self._attention[-1])
        with torch.device("cpu"):  # transformers builds the model on the meta device.
            files = Files(checkpoint_files, self._format.settings.get(SAVE_ID))
            self._reader = Reader(model, files, self._format)
            self._caches = {}
            if self.quantization_config.fp8_cache:
                self._caches = cache_scales.read(model, files, self.quantization_config.checkpoint)
        _untie(model, self._reader)
        for name, layer in self._reader.layers.items():
            _set_aside(layer, self._reader.nbytes(name))
        ignored = model._keys_to_ignore_on_load_unexpected or ()
        model._keys_to_ignore_on_load_unexpected = {*ignored, *self._reader.ignored_keys()}

    def _process_model_after_weight_loading(self, model: PreTrainedModel, **_: object) -> None:
        name_of = {module: name for name, module in model.named_modules()}
        dtype, kept_in_fp32 = model.config.dtype, model._keep_in_fp32_modules or ()

        def replace(layer: Layer) -> Module:
            name, device = name_of[layer.module], layer.module.get_buffer("reserved").device
            del layer.module.reserved
            overflows = dtype is torch.float16 and name.rpartition(".")[2] in kept_in_fp32
            weights = self._reader.read(name, device)
            return layer.replacement(weights, torch.float32 if overflows else dtype)

        kept, ignored = find_kept(model), self._format.settings.get("ignore") or ()
        norms = {
            module: formula
            for module, name in name_of.items()
            if module not in kept and name not in ignored and (formula := recognize(module))
        }
        convert(model, list(self._reader.layers.values()), replace, norms)
        unmark(model)
        for layer, cache in self._caches.items():
            cache.to(next(chain(layer.buffers(), layer.parameters())).device).attach(layer)
        if self._attention or self._caches:
            replace_attention(model, [*self._attention, *self._caches])


def _untie(model: PreTrainedModel, reader: Reader) -> None:
    """A quantised weight is never shared, so the checkpoint must hold both sides of its tie."""
    ours = {f"{name}.{weight}" for name, layer in reader.layers.items() for weight in layer.weights}
    for target, source in list(model.all_tied_weights_keys.items()):
        if target in ours or source in ours:
            del model.all_tied_weights_keys[target]


def _set_aside(layer: Layer, nbytes: int) -> None:
    """Hides the weights from transformers' loader. A device_map sizes and places `reserved`."""
    for name in layer.weights:
        shape_only = layer.module.get_parameter(name).detach()
        delattr(layer.module, name)
        setattr(layer.module, name, shape_only)
    reserved = torch.empty(nbytes, dtype=torch.uint8, device="meta")
    layer.module.register_buffer("reserved", reserved, persistent=False)
    # Otherwise the model's `_init_weights` runs on it, and may overwrite the loaded bias.
    layer.module._is_hf_initialized = True  # type: ignore[assignment]
