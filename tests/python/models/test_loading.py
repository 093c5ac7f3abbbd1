"""from_pretrained reads each format as its description says, and refuses the rest by name."""

import json
from functools import partial

import checkpoint_writers as writers
import pytest
import quantkernels as qk
import torch
from safetensors.torch import load_file, save_file
from tiny_models import batch, huggingface, layer_bytes, logits, tiny
from torch_reference import real, relative_error

from_pretrained = huggingface.from_pretrained

AWQ = {"quant_method": "awq", "bits": 4, "group_size": 32, "zero_point": True, "version": "GEMM"}
GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 32, "desc_act": True}
FP8 = {"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": [128, 128]}
INT4 = {"num_bits": 4, "type": "int", "strategy": "group", "group_size": 32, "symmetric": False}
COMPRESSED = {
    "quant_method": "compressed-tensors",
    "format": "pack-quantized",
    "config_groups": {"all": {"targets": ["Linear"], "weights": INT4 | {"actorder": "group"}}},
}
WHOLE = (999, 999)


def modelopt(algorithm):
    return {"quant_method": "modelopt", "quant_algo": algorithm}


modelopt_fp8 = partial(writers.fp8, name="weight_scale")
# The packer, the settings, the activations, and the most bytes for each of fp32's.
FORMATS = {
    "awq": (writers.awq, AWQ, None, 0.16),
    "awq by row": (partial(writers.awq, group=999), AWQ | {"group_size": -1}, None, 0.15),
    "awq in 96": (partial(writers.awq, group=96), AWQ | {"group_size": 96}, None, 0.16),
    "gptq": (writers.gptq, GPTQ, None, 0.18),
    "gptq v2": (partial(writers.gptq, version=2), GPTQ | {"format": "gptq_v2"}, None, 0.18),
    "gptq in order": (partial(writers.gptq, shuffled=False), GPTQ, None, 0.16),
    "gptq 8": (partial(writers.gptq, bits=8), GPTQ | {"bits": 8}, None, 0.30),
    "fp8": (writers.fp8, FP8, "e4m3", 0.27),
    "fp8 e8m0": (partial(writers.fp8, kind=torch.float8_e8m0fnu), FP8, "e4m3", 0.27),
    "fp8 static": (
        partial(writers.fp8, block=WHOLE, kind=torch.bfloat16, activation_scale=0.1),
        FP8 | {"weight_block_size": None, "activation_scheme": "static"},
        "e4m3",
        0.27,
    ),
    "compressed g_idx": (writers.compressed_with_g_idx, COMPRESSED, None, 0.18),
    "modelopt fp8": (
        partial(modelopt_fp8, block=WHOLE, input_scale=0.1),
        modelopt("FP8"),
        "e4m3",
        0.27,
    ),
    "modelopt rows": (
        partial(modelopt_fp8, block=(1, 999)),
        modelopt("FP8_PER_CHANNEL_PER_TOKEN"),
        "e4m3",
        0.27,
    ),
    "modelopt blocks": (modelopt_fp8, modelopt("FP8_PB_WO"), None, 0.27),
    "modelopt mxfp8": (writers.modelopt_mxfp8, modelopt("MXFP8"), "mxfp8", 0.27),
    "modelopt nvfp4": (writers.modelopt_nvfp4, modelopt("NVFP4"), None, 0.18),
}
Q = "model.layers.1.self_attn.q_proj"


def median_error(model, exact):
    """A rounding may send a token to another expert."""
    inputs = batch(None)
    got, want = logits(model, inputs), logits(exact, inputs)
    return ((got - want).norm(dim=-1) / want.norm(dim=-1)).median()


@pytest.mark.parametrize("name", FORMATS)
def test_a_dense_model_loads_without_widening(name, tmp_path, device):
    pack, settings, activations, share = FORMATS[name]
    exact = writers.write(tmp_path, tiny("qwen2"), pack, settings)
    model = from_pretrained(tmp_path, device_map=device)
    layers = {name: each for name, each in model.named_modules() if isinstance(each, qk.nn.Linear)}
    assert len(layers) == 14 and type(model) is type(exact)
    for layer_name, layer in layers.items():
        assert relative_error(layer.weight, real(exact.get_submodule(layer_name).weight)) < 1e-6
        assert layer.activations == activations
    assert median_error(model, exact) < (0.15 if activations else 1e-2)
    assert layer_bytes(model) < share * layer_bytes(exact)


@pytest.mark.parametrize("name", ["awq", "gptq", "fp8", "modelopt fp8", "modelopt nvfp4"])
@pytest.mark.parametrize("kind", ["mixtral", "qwen3_moe"])
def test_experts_are_stacked(kind, name, tmp_path, device):
    pack, settings, activations, share = FORMATS[name]
    exact = writers.write(tmp_path, tiny(kind), pack, settings)
    model = from_pretrained(tmp_path, device_map=device)
    ours, theirs = (each.model.layers[1].mlp.experts for each in (model, exact))
    assert relative_error(ours.gate_up.dequantized(), real(theirs.gate_up_proj)) < 1e-6
    assert relative_error(ours.down.dequantized(), real(theirs.down_proj)) < 1e-6
    assert median_error(model, exact) < (0.15 if activations else 1e-2)
    assert layer_bytes(model) < share * layer_bytes(exact)


def test_gpt_oss(tmp_path, device):
    exact = writers.write_gpt_oss(tmp_path, tiny("gpt_oss"))
    model = from_pretrained(tmp_path, device_map=device)
    ours, theirs = (each.model.layers[1].mlp.experts for each in (model, exact))
    assert ours.gate_up.format == "e2m1"
    assert torch.equal(ours.gate_up.dequantized().mT.cpu(), theirs.gate_up_proj)
    assert median_error(model, exact) < 1e-2


@pytest.fixture
def awq(tmp_path):
    """The folder then holds an AWQ checkpoint of this model."""
    return writers.write(tmp_path, tiny("llama"), writers.awq, AWQ)


def test_shards_a_dtype_and_a_device_map_of_several_devices(awq, tmp_path, monkeypatch):
    # "cpu:0" and "cpu:1" stand in for two GPUs, though their tensors all say "cpu".
    monkeypatch.setattr("accelerate.utils.modeling.check_device_same", lambda *_: True)
    tensors = load_file(tmp_path / "model.safetensors")
    file_of = {key: f"model-{index % 3}.safetensors" for index, key in enumerate(tensors)}
    for file in set(file_of.values()):
        save_file({key: x for key, x in tensors.items() if file_of[key] == file}, tmp_path / file)
    index = {"metadata": {}, "weight_map": file_of}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps(index))
    (tmp_path / "model.safetensors").unlink()
    first = ["model.embed_tokens", "model.rotary_emb", "model.layers.0"]
    places = dict.fromkeys(first, "cpu:0")
    places |= dict.fromkeys(["model.layers.1", "model.norm", "lm_head"], "cpu:1")
    for device_map in ("auto", places):
        model = from_pretrained(tmp_path, dtype=torch.float16, device_map=device_map)
        assert model.get_submodule(Q).out_dtype == torch.float16
        assert median_error(model, awq) < 1e-2
    assert hasattr(model.model.norm, "_hf_hook")
    with pytest.raises(NotImplementedError, match="offloads"):
        from_pretrained(tmp_path, device_map=places | {"lm_head": "disk"})


def test_a_norm_is_recognised_under_a_hook_that_moves_its_input():
    hooks = pytest.importorskip("accelerate.hooks")
    norm = tiny("llama").model.norm
    hooks.add_hook_to_module(norm, hooks.AlignDevicesHook(execution_device="meta"))
    assert huggingface._norms.recognize(norm).is_rms


def test_a_models_own_initialisation_leaves_the_loaded_biases(tmp_path, monkeypatch):
    """Code from a model's repository often writes to `data`, which transformers cannot guard."""

    def zero_bias(_model, module):
        if isinstance(module, torch.nn.Linear) and module.bias is not None:
            module.bias.data.zero_()

    exact = writers.write(tmp_path, tiny("qwen2"), writers.awq, AWQ)
    monkeypatch.setattr(type(exact.model), "_init_weights", zero_bias)
    assert torch.equal(from_pretrained(tmp_path).get_submodule(Q).bias, exact.get_submodule(Q).bias)


def test_a_quantised_head_is_not_tied_to_an_embedding_that_the_checkpoint_lacks(tmp_path):
    writers.write(tmp_path, tiny("llama", tie_word_embeddings=True), writers.fp8, FP8)
    parts, weight = writers.fp8(97, 64)
    writers.edit(tmp_path, {f"lm_head.{part}": tensor for part, tensor in parts.items()})
    assert relative_error(from_pretrained(tmp_path).lm_head.weight, real(weight)) < 1e-6
    writers.edit(tmp_path, {"model.embed_tokens.weight": None})
    with pytest.raises(ValueError, match=r"lacks model\.embed_tokens\.weight"):
        from_pretrained(tmp_path)


def test_cache_scales_a_spare_layer_and_a_bias_of_zeros_are_accepted(awq, tmp_path):
    spare = [
        "layers.0.self_attn.k_scale",
        "layers.0.self_attn.v_proj.v_scale",
        "layers.2.mlp.scales",
    ]
    writers.edit(tmp_path, {f"model.{key}": torch.ones(1) for key in spare})
    writers.edit(tmp_path, {f"{Q}.bias": torch.zeros(64)})
    assert median_error(from_pretrained(tmp_path), awq) < 1e-2


def test_settings_beside_the_config_and_mixed_precision(tmp_path):
    exact = writers.write(tmp_path, tiny("llama"), writers.modelopt_nvfp4, None)
    layers = {f"model.layers.{index}": {"quant_algo": "NVFP4"} for index in (0, 1)}
    settings = {"quantization": {"quant_algo": "MIXED_PRECISION", "quantized_layers": layers}}
    (tmp_path / "hf_quant_config.json").write_text(json.dumps(settings), encoding="utf-8-sig")
    assert median_error(from_pretrained(tmp_path), exact) < 1e-2


def test_a_gptq_zero_point_that_underflowed_warns(tmp_path):
    writers.write(tmp_path, tiny("llama"), writers.gptq, GPTQ)
    writers.edit(tmp_path, {f"{Q}.qzeros": torch.full((2, 8), -1, dtype=torch.int32)})
    with pytest.warns(UserWarning, match="underflowed"):
        assert (from_pretrained(tmp_path).get_submodule(Q).weight < 0).all()


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (AWQ | {"version": "gemv_fast"}, "version is 'gemv_fast'"),
        (AWQ | {"group_size": 64}, "q_proj.qzeros is torch.int32 of shape .2, 8., but the config"),
        (GPTQ | {"bits": 3}, "bits is 3"),
        (GPTQ | {"checkpoint_format": "marlin"}, "checkpoint_format is 'marlin'"),
        (modelopt("W4A8_AWQ"), "quant_algo is 'W4A8_AWQ'"),
        (COMPRESSED | {"format": "marlin-24"}, "format is 'marlin-24'"),
        (COMPRESSED | {"transform_config": {"config_groups": 1}}, "transform_config is"),
        (COMPRESSED | {"sparsity_config": {"format": "sparse-24-bitmask"}}, "sparse-24-bitmask"),
        (COMPRESSED | {"config_groups": [1]}, "quantization_config is malformed"),
        ({"quant_method": "bitsandbytes"}, "quant_method is 'bitsandbytes'"),
        ({"quant_method": "quantkernels", "version": 2}, "version is 2"),
        (None, "but no quantization_config"),
    ],
)
def test_settings_that_are_not_understood_are_named(settings, cause, tmp_path):
    writers.write(tmp_path, tiny("llama"), writers.awq, settings)
    with pytest.raises((ValueError, NotImplementedError), match=cause):
        from_pretrained(tmp_path)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({f"{Q}.scales": None}, f"lacks {Q}.scales"),
        ({f"{Q}.{part}": None for part in ("qweight", "qzeros", "scales")}, f"lacks {Q}.weight"),
        ({"model.norm.weight": None}, "lacks model.norm.weight"),
        ({f"{Q}.pre_quant_scale": torch.ones(64)}, "pre_quant_scale is not understood"),
        ({f"{Q}.lora_A.weight": torch.ones(4, 64)}, "lora_A.weight is not understood"),
        ({"model.layers.0.mlp.act_fn.scales": torch.ones(160)}, "act_fn.scales is not understood"),
        ({"model.embed_tokens.weight": torch.ones(97, 64).char()}, "belongs to a Embedding"),
    ],
)
def test_a_missing_or_unknown_tensor_is_named(changes, cause, awq, tmp_path):
    writers.edit(tmp_path, changes)
    with pytest.raises((ValueError, NotImplementedError), match=cause):
        from_pretrained(tmp_path)


def test_a_missing_expert_is_named(tmp_path):
    writers.write(tmp_path, tiny("qwen3_moe"), writers.fp8, FP8)
    up = "model.layers.1.mlp.experts.2.up_proj"
    writers.edit(tmp_path, {f"{up}.weight": None, f"{up}.weight_scale_inv": None})
    with pytest.raises(ValueError, match=f"lacks {up}"):
        from_pretrained(tmp_path)


def test_a_truncated_file_is_named(awq, tmp_path):
    file = tmp_path / "model.safetensors"
    file.write_bytes(file.read_bytes()[:-100])
    with pytest.raises(ValueError, match=r"model\.safetensors is truncated"):
        from_pretrained(tmp_path)


def test_a_quantised_checkpoint_is_not_quantised_again(awq, tmp_path):
    with pytest.raises(ValueError, match="quantised already"):
        from_pretrained(tmp_path, quantization_config=huggingface.QuantizationConfig())
