"""Lets `save_pretrained` write a quantised model, through transformers' quantiser interface."""

import uuid
from typing import Any

from torch import Tensor
from torch.nn import Module
from transformers import PreTrainedModel
from transformers.quantizers.base import HfQuantizer
from transformers.utils.quantization_config import QuantizationConfigMixin

from quantkernels.huggingface._checkpoints import native
from quantkernels.huggingface._checkpoints.files import SAVE_ID
from quantkernels.huggingface._checkpoints.writer import write
from quantkernels.huggingface._implementation import unshare_configs
from quantkernels.nn._projection import Projection


class Quantizer(HfQuantizer):  # type: ignore[misc]
    """What a quantised model has as its `hf_quantizer`."""

    is_trainable = False
    is_compileable = True
    # compressed-tensors has no such layers.
    had_conv1d = False

    def is_serializable(self, *_: object) -> bool:
        return True

    def get_state_dict_and_metadata(
        self, model: PreTrainedModel
    ) -> tuple[dict[str, Tensor], dict[str, Any]]:
        tensors, settings = write(model, self.had_conv1d)
        unshare_configs(model)
        # transformers overwrites a folder file by file, so it may come to hold parts of two saves.
        stamp = {SAVE_ID: uuid.uuid4().hex}
        model.config.quantization_config = settings | stamp
        return tensors, stamp


def unmark(model: PreTrainedModel) -> None:
    """Leaves a loaded model as `quantize_model` would.

    With transformers' marks it would refuse `half()`, and Jamba would compute in another way.
    Saving writes the `quantization_config` of the format that it chooses.
    """
    del model.config.quantization_config, model.quantization_method, model.is_quantized
    for part in model.modules():
        if isinstance(part, PreTrainedModel):
            vars(part.config).pop("_is_quantized", None)


def make_savable(model: Module, had_conv1d: bool) -> None:
    for module in model.modules():
        if isinstance(module, PreTrainedModel) and module is model:
            module.hf_quantizer = Quantizer(QuantizationConfigMixin(native.METHOD))
            module.hf_quantizer.had_conv1d = had_conv1d
        elif _would_save_our_layers(module):
            module.save_pretrained = _refuse_to_save  # type: ignore[assignment]


def _would_save_our_layers(module: Module) -> bool:
    """Its own `from_pretrained`, as in diffusers, would leave them random. PEFT saves adapters."""
    saves = hasattr(type(module), "save_pretrained") and not hasattr(module, "get_base_model")
    return saves and any(isinstance(inner, Projection) for inner in module.modules())


def _refuse_to_save(*_arguments: object, **_options: object) -> None:
    raise NotImplementedError(
        "save_pretrained: this is a part of a quantised model, or no transformers model; save the "
        "whole of one, or the state_dict"
    )
