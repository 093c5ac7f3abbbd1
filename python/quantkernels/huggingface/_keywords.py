"""Honours or refuses the keywords that models pass to their attention function."""

import math
from typing import Any

import torch
from torch import Tensor
from transformers.utils.output_capturing import _active_collector

from quantkernels.huggingface._packing import Packing

NAME = "quantkernels"

_HONOURED = {"position_bias", "cu_seq_lens_q", "cu_seq_lens_k", "indices", "s_aux", "sinks"}
# Models pass their own inputs to every layer. The mask already carries any effect on attention.
_INPUT_PREFIXES = ("input", "pixel_", "image_", "video_", "audio_", "encoder_", "decoder_")
_INPUT_SUFFIXES = ("_ids", "labels", "_mapping", "length", "length_q", "length_k")
_OTHER_INPUTS = {
    "assistant_masks",
    "cache_position",
    "logits_to_keep",
    "num_items_in_batch",
    "seq_idx",
    "special_tokens_mask",
}


def refusal(cause: str, fix: str = "") -> NotImplementedError:
    return NotImplementedError(f"{NAME}: {cause}; {fix}keep the model's own attention")


def refuse_unsupported(options: dict[str, Any]) -> None:
    # Some models, such as GPT-2, do not pass the option on. torch.compile cannot read the record.
    recorded = None if torch.compiler.is_compiling() else _active_collector.get()
    if options.get("output_attentions") or "attentions" in (recorded or ()):
        raise refusal("output_attentions is set, but the attention weights are never stored")
    for name, value in options.items():
        if isinstance(value, Tensor) and name not in _HONOURED and not _is_model_input(name):
            raise refusal(f"the model passes {name}, a tensor that attention does not take")


def _is_model_input(name: str) -> bool:
    return (
        name in _OTHER_INPUTS or name.startswith(_INPUT_PREFIXES) or name.endswith(_INPUT_SUFFIXES)
    )


def read_biases(q: Tensor, k: Tensor, options: dict[str, Any]) -> list[Tensor]:
    """What the keywords add to the logits, beside the mask."""
    biases = options.get("position_bias"), _top_k(q, k, options)
    return [bias for bias in biases if bias is not None]


def read_sinks(options: dict[str, Any], heads: int) -> Tensor | None:
    sinks: Tensor | None = options.get("s_aux", options.get("sinks"))
    if sinks is not None and sinks.shape != (heads,):
        raise refusal(f"the sinks have shape {list(sinks.shape)}, not one for each head")
    return None if sinks is None else sinks.float()


def read_packing(q: Tensor, k: Tensor, options: dict[str, Any]) -> Packing | None:
    of_q, of_k = options.get("cu_seq_lens_q"), options.get("cu_seq_lens_k")
    if of_q is None or of_k is None:
        return None
    if len(q) != 1:
        raise ValueError(f"{NAME}: cu_seq_lens_q is given, but the batch is {len(q)}; use one row")
    return Packing.from_offsets(of_q, of_k, q, k)


def _top_k(q: Tensor, k: Tensor, options: dict[str, Any]) -> Tensor | None:
    """Masks the keys that a sparse attention's indexer did not select. -1 selects none."""
    indices: Tensor | None = options.get("indices")
    if indices is None:
        return None
    if indices.shape[:-1] != q.shape[:2]:
        raise refusal(f"indices has shape {list(indices.shape)}, not [batch, queries, top k]")
    keys = k.shape[1]
    bias = q.new_full((*q.shape[:2], keys + 1), -math.inf)
    columns = indices.long().masked_fill((indices < 0) | (indices > keys), keys)
    return bias.scatter(2, columns, 0)[:, None, :, :keys]
