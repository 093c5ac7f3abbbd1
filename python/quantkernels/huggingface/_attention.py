"""The attention function that transformers' models call."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.utils.output_capturing import _active_collector

from quantkernels._core.quantized import Operand
from quantkernels._ops.attention import attention
from quantkernels._ops.quantize import quantize
from quantkernels.huggingface._mask import WindowMask, make_mask
from quantkernels.nn._scale_modes import SCALE_MODES

NAME = "quantkernels"
MODEL_FORMATS = ("e4m3", "e4m3fnuz", "int8")
# The attribute of a module that attends in the model's type, whatever the implementation's name.
SKIPPED = "_quantkernels_skipped"


def implementation_name(dtype: str, scale_mode: str) -> str:
    return f"{NAME}_{dtype}_{scale_mode}"


def register() -> None:
    recipes: dict[str, tuple[str, str] | None] = {NAME: None}
    for dtype in MODEL_FORMATS:
        recipes |= {implementation_name(dtype, mode): (dtype, mode) for mode in SCALE_MODES}
    for name, recipe in recipes.items():
        AttentionInterface.register(name, partial(attend, recipe))
        AttentionMaskInterface.register(name, make_mask)


def attend(
    recipe: tuple[str, str] | None,
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: WindowMask | Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    **options: Any,  # noqa: ANN401
) -> tuple[Tensor, None]:
    """Takes [batch, heads, tokens, size], and gives [batch, tokens, heads, size]."""
    _refuse_unsupported(dropout, options)
    # Under autocast, the rotary embedding leaves q and k wider than v.
    q, k, v = (x.transpose(1, 2).to(value.dtype) for x in (query, key, value))
    if len(q) == 1:  # Learned queries serve the whole batch.
        q = q.expand(len(k), -1, -1, -1)
    mask = attention_mask
    if isinstance(mask, WindowMask) and mask.dense is not None:
        mask = mask.dense

    biases = [options.get("position_bias"), _between_sequences(q, k, options)]
    if isinstance(mask, WindowMask):
        if mask.window != (-1, -1) and mask.shape[2:] != (q.shape[1], k.shape[1]):
            raise ValueError(
                f"{NAME}: the mask has shape {list(mask.shape)}, but there are {q.shape[1]} "
                f"queries and {k.shape[1]} keys; give attention_mask a column for each key"
            )
        window = mask.window
        if mask.live_keys < mask.shape[3]:  # The rest of a static cache is still empty.
            k, v = k[:, : mask.live_keys], v[:, : mask.live_keys]
            biases = [None if bias is None else bias[..., : mask.live_keys] for bias in biases]
        biases.append(mask.padding)
    elif mask is None:
        window = _window_without_mask(module, q.shape[1], k.shape[1], options)
    else:
        window = (-1, -1)
        biases.append(_as_bias(mask))

    terms = [bias for bias in biases if bias is not None]
    out = attention(
        *_operands(q, k, v, None if getattr(module, SKIPPED, False) else recipe),
        causal=window[1] == 0,
        window=None if window[0] < 0 else window,
        softmax_scale=scaling,
        softcap=options.get("softcap"),
        bias=sum(terms[1:], terms[0]) if terms else None,
        sinks=_sinks(options, heads=q.shape[2]),
        out_dtype=v.dtype,
    )
    return out, None


def _operands(
    q: Tensor, k: Tensor, v: Tensor, recipe: tuple[str, str] | None
) -> tuple[Operand, Operand, Operand]:
    # A decoding step reads the cache once, so quantising a 16-bit one first only costs time.
    if recipe is None or (q.shape[1] == 1 and v.element_size() == 2):
        return q, k, v
    dtype, scale_mode = recipe
    cast = partial(quantize, dtype=dtype, block=SCALE_MODES[scale_mode].attention)
    if dtype == "int8":
        return cast(q), cast(k), v if v.element_size() == 2 else v.bfloat16()
    return cast(q), cast(k), cast(v)


def _refusal(cause: str, fix: str = "") -> NotImplementedError:
    return NotImplementedError(f'{NAME}: {cause}; {fix}use attn_implementation="eager"')


def _refuse_unsupported(dropout: float, options: dict[str, Any]) -> None:
    if dropout:
        raise _refusal(f"dropout is {dropout}, but attention has none", "call model.eval(), or ")
    # Some models, such as GPT-2, do not pass the option on. torch.compile cannot read the record.
    recorded = None if torch.compiler.is_compiling() else _active_collector.get()
    if options.get("output_attentions") or "attentions" in (recorded or ()):
        raise _refusal("output_attentions is set, but the attention weights are never stored")
    for name in ("block_indices", "head_mask"):
        if options.get(name) is not None:
            raise _refusal(f"the model passes {name}, which attention does not take")


def _window_without_mask(
    module: torch.nn.Module, queries: int, keys: int, options: dict[str, Any]
) -> tuple[int, int]:
    is_causal = options.get("is_causal")
    if not (getattr(module, "is_causal", False) if is_causal is None else is_causal):
        return -1, -1
    if queries not in (1, keys):
        raise _refusal(f"no mask says where {queries} causal queries lie among {keys} keys")
    return (options.get("sliding_window") or 0) - 1, 0


def _as_bias(mask: object) -> Tensor:
    if not isinstance(mask, Tensor):
        raise _refusal(f"the mask is a {type(mask).__name__}", "pass a tensor, or ")
    if mask.is_floating_point():
        # transformers hides a key with the lowest finite number, and attention with -inf.
        return mask.masked_fill(mask == torch.finfo(mask.dtype).min, -math.inf)
    if mask.dtype != torch.bool or mask.dim() != 4:
        raise ValueError(
            f"{NAME}: the mask is {mask.dtype} of shape {list(mask.shape)}; use bool or additive "
            "floats, as [batch, 1 or heads, queries, keys]"
        )
    return torch.where(mask, 0.0, -math.inf)


def _between_sequences(q: Tensor, k: Tensor, options: dict[str, Any]) -> Tensor | None:
    """Keeps apart the sequences that a collator has laid end to end in one row."""
    starts = options.get("cu_seq_lens_q"), options.get("cu_seq_lens_k")
    if starts[0] is None or starts[1] is None:
        return None
    if len(q) != 1:
        raise ValueError(f"{NAME}: cu_seq_lens_q is given, but the batch is {len(q)}; use one row")
    of_query, of_key = (
        torch.bucketize(torch.arange(x.shape[1], device=x.device), first.to(x.device), right=True)
        for x, first in ((q, starts[0]), (k, starts[1]))
    )
    return torch.where(of_query[:, None] == of_key, 0.0, -math.inf)


def _sinks(options: dict[str, Any], heads: int) -> Tensor | None:
    sinks: Tensor | None = options.get("s_aux", options.get("sinks"))
    if sinks is not None and sinks.shape != (heads,):
        raise _refusal(f"the sinks have shape {list(sinks.shape)}, not one for each head")
    return None if sinks is None else sinks.float()
