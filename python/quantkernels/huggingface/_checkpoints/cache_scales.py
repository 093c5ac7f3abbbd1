"""The static scales of an e4m3 KV cache, as checkpoints hold them."""

import re
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from transformers import PreTrainedModel

from quantkernels.huggingface._checkpoints.files import Files
from quantkernels.huggingface._checkpoints.format import Settings
from quantkernels.huggingface._checkpoints.names import Names
from quantkernels.huggingface._fallback import MAX_HEAD_SIZE
from quantkernels.huggingface._fp8_cache import Fp8Cache

# ModelOpt puts them in the projections, and older checkpoints have one for both.
_KEY = re.compile(r"(?P<layer>.+?)(\.[kv]_proj)?\.(?P<of>k|v|kv)_scale")
_ASKED = 'from_pretrained: kv_cache is "e4m3", but'


def read(model: PreTrainedModel, files: Files, settings: Settings) -> dict[Module, Fp8Cache]:
    """For each attention layer that has scales."""
    _require_eight_bits(settings)
    names, modules = Names(model), dict(model.named_modules())
    keys: dict[str, dict[str, str]] = defaultdict(dict)
    for key in files.keys:
        # A layer that the model lacks, such as one for multi-token prediction, is left.
        if (found := _KEY.fullmatch(names.rename(key))) and found["layer"] in modules:
            keys[found["layer"]] |= dict.fromkeys(found["of"], key)
    if not keys:
        raise ValueError(f"{_ASKED} the checkpoint has no k_scale; leave kv_cache out")
    caches = {}
    for name, own in keys.items():
        heads = _kv_heads(model, name, modules[name])
        if lacking := {"k", "v"} - own.keys():
            raise ValueError(f"{_ASKED} the checkpoint lacks {name}.{lacking.pop()}_scale")
        caches[modules[name]] = Fp8Cache(*(_scale(files, own[of], heads) for of in "kv"))
    return caches


def write(model: PreTrainedModel) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The tensors, and compressed-tensors' setting for them. Both are empty without the cache."""
    scales = {
        f"{name.removesuffix(Fp8Cache.attribute)}{key}": scale.float().cpu()
        for name, module in model.named_modules()
        if isinstance(module, Fp8Cache)
        for key, scale in module.named_buffers()
    }
    if not scales:
        return {}, {}
    per_head = any(len(scale.unique()) > 1 for scale in scales.values())
    strategy = "attn_head" if per_head else "tensor"
    scheme = {"num_bits": 8, "type": "float", "strategy": strategy, "dynamic": False}
    tensors = {key: (x[:, None, None] if per_head else x[:1]).clone() for key, x in scales.items()}
    return tensors, {"kv_cache_scheme": scheme | {"symmetric": True}}


def _require_eight_bits(settings: Settings) -> None:
    """A 4-bit cache's scales would saturate e4m3."""
    scheme = settings.get("kv_cache_scheme")
    if scheme is None:
        scheme = settings.get("quantization", settings).get("kv_cache_quant_algo")
    bits = scheme.get("num_bits") if isinstance(scheme, dict) else None
    if scheme is not None and bits != 8 and str(scheme).upper() != "FP8":
        raise NotImplementedError(f"{_ASKED} the checkpoint's scales are for {scheme}")


def _kv_heads(model: PreTrainedModel, name: str, layer: Any) -> int:  # noqa: ANN401
    """MLA has no `head_dim`, and computes with what it has cached."""
    head_size = getattr(layer, "head_dim", getattr(layer, "head_size", None))
    if model.config.is_encoder_decoder or not 0 < (head_size or 0) <= MAX_HEAD_SIZE:
        raise NotImplementedError(
            f"{_ASKED} {name} is no decoder's attention with heads of up to {MAX_HEAD_SIZE}"
        )
    if hasattr(layer, "k_proj"):
        return int(layer.k_proj.out_features // head_size)
    return int(getattr(layer.config, "num_key_value_heads", layer.config.num_attention_heads))


def _scale(files: Files, key: str, heads: int) -> Tensor:
    scale = files.read(key, torch.device("cpu")).float().flatten()
    if len(scale) not in (1, heads) or not ((scale > 0) & scale.isfinite()).all():
        raise ValueError(
            f"from_pretrained: {key} is {scale.tolist()[:4]}; it needs one positive number, or one "
            f"for each of {heads} KV heads"
        )
    return scale.expand(heads).clone()
