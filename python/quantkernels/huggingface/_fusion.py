"""Finds where linear layers share an input, so that one GEMM may serve them, and one norm may
quantise for them."""

from typing import Any

from torch.nn import Module

from quantkernels import nn
from quantkernels._formats import FORMATS
from quantkernels.huggingface._joint_layers import Joint, JointAttention, JointMlp

_LLAMA = {"input_layernorm": "self_attn", "post_attention_layernorm": "mlp"}
_MOE = {"input_layernorm": "self_attn"}
_GEMMA2 = {"input_layernorm": "self_attn", "pre_feedforward_layernorm": "mlp"}
# In these blocks a norm's result goes only to the linear layers of the sibling named beside it.
_READERS = {
    "GPT2Block": {"ln_1": "attn", "ln_2": "mlp"},
    "LlamaDecoderLayer": _LLAMA,
    "MistralDecoderLayer": _LLAMA,
    "Qwen2DecoderLayer": _LLAMA,
    "Qwen3DecoderLayer": _LLAMA,
    "Phi3DecoderLayer": _LLAMA,
    "GraniteDecoderLayer": _LLAMA,
    "SmolLM3DecoderLayer": _LLAMA,
    "GemmaDecoderLayer": _LLAMA,
    "Gemma2DecoderLayer": _GEMMA2,
    "Gemma3DecoderLayer": _GEMMA2,
    "MixtralDecoderLayer": _MOE,
    "Qwen2MoeDecoderLayer": _MOE,
    "Qwen3MoeDecoderLayer": _MOE,
    "GraniteMoeDecoderLayer": _MOE,
    "GptOssDecoderLayer": _MOE,
}
_OUTPUT_PROJECTIONS = ("o_proj", "down_proj", "c_proj")


def fuse(model: Module) -> None:
    for module in filter(_is_stock, model.modules()):
        if not isinstance(module, Joint):
            JointMlp.take_over_if_plain(module)
    for block in _known_blocks(model):
        attention: Any = getattr(block, "self_attn", None)
        is_new = _is_stock(attention) and not isinstance(attention, Joint)
        if is_new and JointAttention.has_layers(attention):
            JointAttention.take_over(attention)
        _fuse_norms(block)
        block.register_load_state_dict_post_hook(_fuse_norms)  # A state_dict sets the rotations.


def refresh_fusions(model: Module) -> None:
    """After linear layers have changed."""
    for block in _known_blocks(model):
        _fuse_norms(block)
    for module in model.modules():
        if isinstance(module, Joint):
            module.join()


def _known_blocks(model: Module) -> list[Module]:
    return [each for each in model.modules() if type(each).__name__ in _READERS and _is_stock(each)]


def _fuse_norms(block: Module, *_: object) -> None:
    for norm_name, reader_name in _READERS[type(block).__name__].items():
        norm = block.get_submodule(norm_name)
        if isinstance(norm, (nn.LayerNorm, nn.RMSNorm)):
            wanted = _shared_input(block.get_submodule(reader_name))
            norm.quantize_to, norm.scale_mode, norm.hadamard = wanted or (None, "row", None)


def _shared_input(reader: Module) -> tuple[str | None, str, int | None] | None:
    """The type, scale mode and rotation, if all the layers that may read the norm agree on them."""
    if not _is_stock(reader) or not all(map(_is_ours_or_no_projection, reader.children())):
        return None
    layers = [
        layer
        for name, layer in reader.named_children()
        if isinstance(layer, nn.Linear) and name not in _OUTPUT_PROJECTIONS
    ]
    if any(layer.input_scale is not None or layer.activations not in FORMATS for layer in layers):
        return None
    inputs = {(layer.activations, layer.scale_mode, layer.hadamard) for layer in layers}
    return inputs.pop() if len(inputs) == 1 else None


def _is_stock(module: Module) -> bool:
    """Code from a model's repository may reuse a class name."""
    return isinstance(module, Joint) or type(module).__module__.startswith("transformers.models.")


def _is_ours_or_no_projection(module: Module) -> bool:
    """An adapter's wrapper reads the input itself, whatever it has inside."""
    is_leaf = next(module.children(), None) is None
    has_matrix = any(weight.dim() > 1 for weight in module.parameters())
    return isinstance(module, nn.Linear) or (is_leaf and not has_matrix)
