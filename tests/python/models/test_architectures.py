"""A model that quantize_model accepts runs close to the original, whatever its kind."""

import copy

import pytest
import quantkernels as qk
import torch
from tiny_models import LLAMA, batch, huggingface, logits, on, quantized, tiny, transformers
from torch_reference import relative_error

EXPERTS = LLAMA | {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
ROUTERS = {
    "hunyuan_v1_moe": ("mlp.gate.wg", EXPERTS | {"moe_topk": 2}),
    "qwen2_moe": ("mlp.shared_expert_gate", EXPERTS | {"shared_expert_intermediate_size": 32}),
    "jamba": (
        "feed_forward.router",
        EXPERTS | {"attn_layer_period": 1, "attn_layer_offset": 0, "expert_layer_offset": 1},
    ),
}
SPARSE = {
    "intermediate_size": 160,
    "num_key_value_heads": 4,
    **dict.fromkeys(["kv_lora_rank", "q_lora_rank", "v_head_dim", "index_head_dim"], 16),
    **dict.fromkeys(["qk_rope_head_dim", "qk_nope_head_dim", "index_n_heads"], 8),
    "index_topk": 4,
}


def median_error(got, want):
    """A rounding may send a token to another expert."""
    return ((got - want).norm(dim=-1) / want.norm(dim=-1)).median()


@pytest.mark.parametrize("kind", ROUTERS)
def test_routers_keep_their_type(kind):
    router, sizes = ROUTERS[kind]
    original, inputs, name = tiny(kind, **sizes), batch(None), f"model.layers.1.{router}"
    model = copy.deepcopy(original)
    assert name in huggingface.quantize_model(model, "int8").kept["MoE routers"].names
    assert torch.equal(model.get_submodule(name).weight, original.get_submodule(name).weight)
    assert median_error(logits(model, inputs), logits(original, inputs)) < 0.07


def test_deepseeks_sparse_attention():
    ours, eager = (tiny("deepseek_v32", "cpu", a, **SPARSE) for a in ("quantkernels", "eager"))
    inputs = batch(None)
    assert relative_error(logits(ours, inputs), logits(eager, inputs)) < 1e-4


def test_a_model_that_writes_to_its_weights():
    original, inputs = tiny("rwkv", intermediate_size=160, rescale_every=1), batch(None)
    model = quantized(original, "int8")
    assert relative_error(logits(model, inputs), logits(original, inputs)) < 0.07


LAYERS = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}
LAYERS["num_hidden_layers"] = 1
IMAGES = LAYERS | {"image_size": 32, "patch_size": 4}
WHISPER = {
    f"{part}_{size}": value
    for part in ("encoder", "decoder")
    for size, value in (("layers", 1), ("attention_heads", 2), ("ffn_dim", 64))
}
IDS = (2, 20)
# The sizes of each model, the shapes of its inputs, and how many attention layers it has.
MODALITIES = {
    "roberta": (LAYERS | {"max_position_embeddings": 34}, {"input_ids": IDS}, 1),
    "t5": (
        {"d_model": 32, "d_ff": 64, "num_layers": 1, "num_heads": 2},
        {"input_ids": IDS, "decoder_input_ids": IDS},
        3,
    ),
    "vit": (IMAGES, {"pixel_values": (2, 3, 32, 32)}, 1),
    "clip": (
        {"text_config": LAYERS, "vision_config": IMAGES},
        {"input_ids": IDS, "pixel_values": (2, 3, 32, 32)},
        2,
    ),
    "wav2vec2": (LAYERS | {"conv_dim": [8] * 7}, {"input_values": (2, 8000)}, 1),
    "whisper": (
        WHISPER | {"d_model": 32, "max_source_positions": 30},
        {"input_features": (2, 80, 60), "decoder_input_ids": IDS},
        3,
    ),
}


@pytest.mark.parametrize("kind", MODALITIES)
@torch.no_grad()
def test_attention_needs_no_data_for_text_images_or_audio(kind, device):
    sizes, shapes, layers = MODALITIES[kind]
    config = transformers.AutoConfig.for_model(kind, **sizes)
    model = transformers.AutoModel.from_config(config).to(device).eval()
    inputs = {
        name: torch.randint(3, 90, shape) if name.endswith("ids") else torch.randn(shape)
        for name, shape in shapes.items()
    }
    output = "image_embeds" if kind == "clip" else "last_hidden_state"
    want = model(**on(device, inputs))[output].cpu().double()
    report = huggingface.quantize_model(model, "int8", attention=True)
    assert len(report.converted["attention"].names) == layers
    assert relative_error(model(**on(device, inputs))[output], want) < 0.07


def test_a_tower_that_calibration_does_not_reach_keeps_its_attention():
    text = tiny("llama").config.to_dict()
    vision = IMAGES | {"model_type": "clip_vision_model"}
    config = transformers.LlavaConfig(text_config=text, vision_config=vision)
    model = transformers.LlavaForConditionalGeneration(config).eval()
    own = model.config.vision_config._attn_implementation
    huggingface.quantize_model(model, attention=True)
    assert model.model.language_model.config._attn_implementation == "quantkernels"
    assert model.model.vision_tower.config._attn_implementation == own != "quantkernels"


def test_calibration_does_not_leave_what_running_changes():
    """On a short input, BigBird swaps its sparse attention for a full one, for good."""
    config = transformers.BigBirdPegasusConfig(vocab_size=97, d_model=32, **WHISPER)
    model = transformers.BigBirdPegasusModel(config).eval()
    huggingface.quantize_model(model, attention=True)
    assert model.encoder.attention_type == "block_sparse"


def adapted(kind, **options):
    peft = pytest.importorskip("peft")
    config = peft.LoraConfig(init_lora_weights=False, fan_in_fan_out=kind == "gpt2", **options)
    return peft.get_peft_model(tiny(kind), config).eval()


@pytest.mark.parametrize("use_dora", [False, True])
@pytest.mark.parametrize("kind", ["llama", "gpt2"])
def test_a_peft_model_runs_with_its_adapters_in_their_type(kind, use_dora):
    original, inputs = adapted(kind, use_dora=use_dora), batch("left")
    model = quantized(original, "int8", attention=True)
    converted = [name for name, part in model.named_modules() if isinstance(part, qk.nn.Linear)]
    assert not any("lora_" in name for name in converted)
    assert relative_error(logits(model, inputs), logits(original, inputs)) < 0.07


@pytest.mark.parametrize("safe_merge", [False, True])
def test_merging_a_lora_into_8_bits_raises_and_loses_nothing(safe_merge):
    model, inputs = quantized(adapted("llama")), batch(None)
    before = logits(model, inputs)
    with pytest.raises(RuntimeError, match=r"merge adapters with huggingface\.merge_lora"):
        model.merge_and_unload(safe_merge=safe_merge)
    assert torch.equal(logits(model, inputs), before)
