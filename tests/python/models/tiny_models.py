"""Hugging Face models with random weights, large enough that a wrong mask or norm shows."""

import copy

import pytest
import torch

transformers = pytest.importorskip("transformers")
huggingface = pytest.importorskip("quantkernels.huggingface")

VOCABULARY, WINDOW = 97, 5
COMMON = {
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": None,
}
LLAMA = {"intermediate_size": 160, "num_key_value_heads": 2, "head_dim": 16}
MIXED_LAYERS = {"sliding_window": WINDOW, "layer_types": ["sliding_attention", "full_attention"]}
DECODERS = {
    "gpt2": {"scale_attn_by_inverse_layer_idx": True},
    "llama": LLAMA,
    "mistral": LLAMA | {"sliding_window": WINDOW},
    "gemma2": LLAMA | MIXED_LAYERS | {"attn_logit_softcapping": 1.0, "query_pre_attn_scalar": 9},
    "gpt_oss": LLAMA | MIXED_LAYERS | {"num_local_experts": 2, "num_experts_per_tok": 2},
}
OTHERS = {
    **dict.fromkeys(["qwen2", "qwen3", "phi3", "gemma", "gemma3_text", "olmo2", "cohere"], LLAMA),
    "bloom": {},
    "gemma4_text": LLAMA
    | MIXED_LAYERS
    | {"vocab_size_per_layer_input": VOCABULARY, "hidden_size_per_layer_input": 16},
    "doge": LLAMA,
    "llama4_text": LLAMA
    | {"attention_chunk_size": WINDOW, "intermediate_size_mlp": 96, "moe_layers": []},
    "bert": {"intermediate_size": 160},
    "modernbert": {"intermediate_size": 160, "local_attention": 6},
    "t5": {"d_kv": 16, "d_ff": 160, "num_decoder_layers": 2, "decoder_start_token_id": 1},
}
EXPERTS = LLAMA | {"intermediate_size": 96, "num_experts_per_tok": 2}
MOE = {
    "mixtral": EXPERTS | {"num_local_experts": 4},
    "qwen3_moe": EXPERTS | {"num_experts": 4, "moe_intermediate_size": 64},
    "granitemoe": EXPERTS | {"num_local_experts": 4},
    "gpt_oss": DECODERS["gpt_oss"],
}
UNUSUAL = {
    "jamba": LLAMA | {"num_experts": 1, "attn_layer_period": 2, "attn_layer_offset": 1},
    "rwkv": {},
    # Its two attention blocks have tied weights.
    "zamba2": {"layers_block_type": ["hybrid"] * 2, "n_mamba_heads": 4, "chunk_size": 8},
}
SIZES = DECODERS | OTHERS | MOE | UNUSUAL
LOADERS = {"bert": "AutoModelForMaskedLM", "modernbert": "AutoModelForMaskedLM"}
LOADERS["t5"] = "AutoModelForSeq2SeqLM"


def tiny(kind, device="cpu", attention="eager", **changes):
    config = transformers.AutoConfig.for_model(kind, **COMMON | SIZES.get(kind, {}) | changes)
    loader = getattr(transformers, LOADERS.get(kind, "AutoModelForCausalLM"))
    model = loader.from_config(config, attn_implementation=attention)
    generator = torch.Generator().manual_seed(0)
    for name, parameter in model.named_parameters():
        noise = torch.randn(parameter.shape, generator=generator)
        if parameter.dim() > 1:
            parameter.data = noise * (0.04 if kind == "t5" and ".q." in name else 0.12)
        else:
            parameter.data = parameter.data.round() + noise * (1 if "sinks" in name else 0.2)
    return model.to(device).eval()


def quantized(model, *args, **options):
    model = copy.deepcopy(model)
    huggingface.quantize_model(model, *args, **options)
    return model


def layer_bytes(model):
    return sum(tensor.nbytes for tensor in model.base_model.layers.state_dict().values())


def pair(kind, device, **changes):
    """The model on our attention, and the same weights on eager attention in fp32 on the CPU."""
    ours = tiny(kind, device, "quantkernels", **changes)
    return ours if device.type == "cpu" else ours.half(), tiny(kind, **changes)


def tolerance(device):
    """Of a relative error. A GPU has no fp32 attention, so there the whole model is in fp16."""
    return 1e-4 if device.type == "cpu" else 1e-2


def batch(padding, tokens=12):
    ids = torch.randint(2, VOCABULARY, (3, tokens))
    mask = torch.ones_like(ids)
    if padding is not None:
        mask = (torch.arange(tokens) < torch.tensor([[tokens], [tokens // 2 + 1], [1]])).long()
        mask = mask.flip(1) if padding == "left" else mask
    return {"input_ids": ids * mask, "attention_mask": mask}


def on(device, inputs):
    return {name: x.to(device) if torch.is_tensor(x) else x for name, x in inputs.items()}


@torch.no_grad()
def logits(model, inputs):
    """Those of the tokens that are not padding."""
    all_logits = model(**on(model.device, inputs)).logits.cpu().double()
    mask = inputs.get("attention_mask")
    is_padded = mask is not None and mask.shape == all_logits.shape[:2]
    return all_logits[mask.bool()] if is_padded else all_logits
