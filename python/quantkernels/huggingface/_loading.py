"""Loads a model by name or from a folder, quantised or to be quantised."""

import copy
import json
import os
from pathlib import Path
from typing import Any

import transformers
from safetensors import SafetensorError
from transformers import AutoConfig, PreTrainedConfig, PreTrainedModel
from transformers.utils import cached_file

from quantkernels._core.arguments import DType, read_format
from quantkernels.huggingface._checkpoint_loader import as_ours
from quantkernels.huggingface._checkpoints.format import Settings
from quantkernels.huggingface._checkpoints.reader import belongs_to_quantized_weight
from quantkernels.huggingface._recipe_loader import QuantizationConfig

_HUB_KEYWORDS = (
    "cache_dir",
    "force_download",
    "local_files_only",
    "revision",
    "subfolder",
    "token",
)
_PARALLEL_KEYWORDS = ("distributed_config", "tp_plan")
# Older checkpoints keep their settings beside config.json.
_SETTINGS_FILES = {"hf_quant_config.json": "modelopt", "quantize_config.json": "gptq"}


def from_pretrained(
    name_or_folder: str | os.PathLike[str],
    *,
    kv_cache: DType | None = None,
    **keywords: Any,  # noqa: ANN401
) -> PreTrainedModel:
    """Loads a checkpoint without widening its quantised weights.

    It reads fine-grained FP8, compressed-tensors, AWQ, GPTQ, gpt-oss's MXFP4, ModelOpt, and what
    `save_pretrained` writes. Anything else is refused by name, and so is a missing tensor.

    Args:
        name_or_folder: A model's name on the hub, or its folder.
        kv_cache: "e4m3" holds the KV cache in 8 bits, with the checkpoint's own scales.
        **keywords: Those of transformers' `from_pretrained`, such as `dtype` and `device_map`. With
            a `QuantizationConfig` as `quantization_config`, a plain checkpoint is quantised as it
            loads.

    Returns:
        A model of the class that the checkpoint names.
    """
    name = os.fspath(name_or_folder)
    hub = {key: keywords[key] for key in _HUB_KEYWORDS if key in keywords}
    recipe = keywords.get("quantization_config")
    if recipe is not None and not isinstance(recipe, QuantizationConfig):
        raise ValueError(
            f"from_pretrained: quantization_config is of type {type(recipe).__name__}; use "
            "quantkernels.huggingface.QuantizationConfig"
        )
    if kv_cache is not None:
        read_format("from_pretrained: kv_cache", kv_cache, ["e4m3"])
    config, keywords = _load_config(name, hub, keywords)
    if settings := _take_settings(config) or _settings_beside_config(name, hub):
        if recipe is not None:
            raise ValueError(
                f"from_pretrained: {name} is quantised already; leave out quantization_config"
            )
        config.quantization_config = as_ours(settings, kv_cache is not None)
    elif kv_cache is not None:
        raise ValueError(
            f"from_pretrained: kv_cache needs a quantised checkpoint's scales, and {name} has "
            'none; use quantize_model with kv_cache="int8"'
        )
    parallel = [key for key in _PARALLEL_KEYWORDS if keywords.get(key) is not None]
    if parallel and (settings or recipe is not None):
        raise NotImplementedError(
            f"from_pretrained: {parallel[0]} cannot shard quantised weights; leave it out, and "
            "call shard_model on the result"
        )
    try:
        model, info = _class_of(config).from_pretrained(
            name, config=config, **keywords | {"output_loading_info": True}
        )
    except SafetensorError as error:
        raise ValueError(
            f"from_pretrained: a file of {name} is truncated or damaged ({error}); fetch it again"
        ) from error
    _require_whole(info, bool(settings))
    return (model, info) if keywords.get("output_loading_info") else model


def _load_config(
    name: str, hub: dict[str, Any], keywords: dict[str, Any]
) -> tuple[PreTrainedConfig, dict[str, Any]]:
    """The config, and the keywords that do not override one of its fields."""
    keywords = dict(keywords)
    given = keywords.pop("config", None) or name
    if isinstance(given, PreTrainedConfig):
        config = copy.deepcopy(given)
    else:
        trust = keywords.get("trust_remote_code")
        config = AutoConfig.from_pretrained(given, trust_remote_code=trust, **hub)
    for key in keywords.keys() - {"dtype", "torch_dtype", "quantization_config"}:
        if hasattr(config, key):
            setattr(config, key, keywords.pop(key))
    return config, keywords


def _take_settings(config: PreTrainedConfig) -> Settings | None:
    owners = config, config.get_text_config(decoder=True)
    found = [vars(owner).pop("quantization_config", None) for owner in owners]
    return next((dict(settings) for settings in found if settings), None)


def _settings_beside_config(name: str, hub: dict[str, Any]) -> Settings | None:
    for file, method in _SETTINGS_FILES.items():
        path = cached_file(
            name,
            file,
            _raise_exceptions_for_missing_entries=False,
            _raise_exceptions_for_connection_errors=False,
            **hub,
        )
        if path is not None:
            return {"quant_method": method, **json.loads(Path(path).read_bytes())}
    return None


def _class_of(config: PreTrainedConfig) -> Any:  # noqa: ANN401
    is_remote = not type(config).__module__.startswith("transformers.models.")
    if is_remote:
        offered = [name for name in getattr(config, "auto_map", {}) if name.startswith("AutoModel")]
        names = sorted(offered, key=lambda name: (name != "AutoModelForCausalLM", -len(name)))
    else:
        names = config.architectures or []
    is_causal = type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
    names = [*names, "AutoModelForCausalLM" if is_causal else "AutoModel"]
    return next(getattr(transformers, name) for name in names if hasattr(transformers, name))


def _require_whole(info: dict[str, Any], has_settings: bool) -> None:
    """transformers would only warn, and leave those weights random or unscaled."""
    parts = sorted(filter(belongs_to_quantized_weight, info["unexpected_keys"]))
    if parts and not has_settings:
        raise ValueError(
            f"from_pretrained: the checkpoint has {parts[0]}, but no quantization_config"
        )
    if missing := sorted(info["missing_keys"]):
        more = f" and {len(missing) - 1} more" if len(missing) > 1 else ""
        raise ValueError(f"from_pretrained: the checkpoint lacks {missing[0]}{more}")
    for key, saved, wanted in sorted(info["mismatched_keys"]):
        raise ValueError(
            f"from_pretrained: {key} has shape {list(saved)}, but the config implies {list(wanted)}"
        )
