"""Finds the norms that may quantise their result, once for all the linear layers that read it."""

from torch.nn import Module

from quantkernels import nn

_LLAMA = {"input_layernorm": "self_attn", "post_attention_layernorm": "mlp"}
_GEMMA2 = {"input_layernorm": "self_attn", "pre_feedforward_layernorm": "mlp"}
# In these blocks a norm's result goes only to the linear layers of the sibling named beside it.
_READERS = {
    "GPT2Block": {"ln_1": "attn", "ln_2": "mlp"},
    "LlamaDecoderLayer": _LLAMA,
    "MistralDecoderLayer": _LLAMA,
    "Qwen2DecoderLayer": _LLAMA,
    "Qwen3DecoderLayer": _LLAMA,
    "Phi3DecoderLayer": _LLAMA,
    "GemmaDecoderLayer": _LLAMA,
    "Gemma2DecoderLayer": _GEMMA2,
    "Gemma3DecoderLayer": _GEMMA2,
}


def feeds_only_ours(model: Module, norm_name: str) -> bool:
    block_name, _, attribute = norm_name.rpartition(".")
    block = model.get_submodule(block_name)
    reader_name = _READERS.get(type(block).__name__, {}).get(attribute)
    if reader_name is None or not _is_stock(block):
        return False
    reader = block.get_submodule(reader_name)
    return _is_stock(reader) and all(map(_is_ours_or_no_projection, reader.children()))


def _is_stock(module: Module) -> bool:
    """Code from a model's repository may reuse a class name."""
    return type(module).__module__.startswith("transformers.models.")


def _is_ours_or_no_projection(module: Module) -> bool:
    """An adapter's wrapper reads the input itself, whatever it has inside."""
    is_leaf = next(module.children(), None) is None
    has_matrix = any(weight.dim() > 1 for weight in module.parameters())
    return isinstance(module, nn.Linear) or (is_leaf and not has_matrix)
