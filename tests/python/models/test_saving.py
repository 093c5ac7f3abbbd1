"""A saved model comes back bit for bit, and quantising while loading gives the same model."""

import copy
import json
import subprocess
import sys
import weakref
from unittest.mock import DEFAULT, Mock

import checkpoint_writers as writers
import pytest
import quantkernels as qk
import torch
from quantkernels.nn._recipe import Recipe
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from test_loading import FORMATS
from tiny_models import batch, huggingface, layer_bytes, logits, quantized, tiny, transformers
from torch_reference import relative_error

from_pretrained = huggingface.from_pretrained

THEIRS, OURS = "compressed-tensors", "quantkernels"
CASES = [
    ("llama", {}, THEIRS),
    ("llama", {"scale_mode": "block", "skip": "layers.0"}, THEIRS),
    ("llama", {"dtype": "int8"}, OURS),
    ("llama", {"dtype": "int8", "hadamard": False}, THEIRS),
    ("llama", {"dtype": "int8", "weight_only": True, "scale_mode": "tensor"}, THEIRS),
    ("llama", {"dtype": "int4"}, THEIRS),
    ("llama", {"dtype": "int4", "group_size": 128}, OURS),
    ("llama", {"dtype": "int4", "activations": "e4m3"}, THEIRS),
    ("llama", {"dtype": "nvfp4"}, THEIRS),
    ("llama", {"dtype": "mxfp4"}, THEIRS),
    ("gemma2", {"dtype": "mxfp8"}, THEIRS),
    ("llama", {"attention": True}, OURS),
    ("gpt2", {}, OURS),
    ("bert", {}, THEIRS),
    ("t5", {"dtype": "int8"}, OURS),
    ("mixtral", {"scale_mode": "tensor"}, THEIRS),
    ("mixtral", {"scale_mode": "block"}, OURS),
    ("mixtral", {"dtype": "int8"}, OURS),
    ("mixtral", {"dtype": "int8", "skip": "experts"}, OURS),
    ("mixtral", {"skip": "experts"}, THEIRS),
    ("qwen3_moe", {"dtype": "int4"}, THEIRS),
    ("qwen3_moe", {"dtype": "nvfp4"}, THEIRS),
    ("granitemoe", {}, OURS),
    ("gpt_oss", {"dtype": "mxfp4"}, OURS),
    ("llama", {"dtype": "int4", "group_size": 0}, THEIRS),
    ("jamba", {"dtype": "int8"}, OURS),
    ("zamba2", {}, THEIRS),
    ("zamba2", {"dtype": "int8", "skip": "layers.0"}, OURS),
]


def assert_same_bits(got, want):
    inputs = batch("left")
    if want.config.is_encoder_decoder:
        inputs["decoder_input_ids"] = inputs["input_ids"]
    assert torch.equal(logits(got, inputs), logits(want, inputs))


def method_in(folder):
    return json.loads((folder / "config.json").read_text())["quantization_config"]["quant_method"]


@pytest.mark.parametrize(("kind", "options", "method"), CASES, ids=str)
def test_a_saved_model_comes_back_bit_for_bit(kind, options, method, tmp_path, device):
    model = copy.deepcopy(quantized(tiny(kind, device), **options))
    model.save_pretrained(tmp_path, max_shard_size="40KB")
    assert method_in(tmp_path) == method
    loaded = from_pretrained(tmp_path, attn_implementation="eager", device_map=device)
    assert_same_bits(loaded, model)
    loaded.save_pretrained(tmp_path)
    again = from_pretrained(tmp_path, attn_implementation="eager").to(device)
    assert_same_bits(again, model)
    assert_same_bits(again.half(), model.half())


def test_int4_with_one_group_in_a_row_is_saved(tmp_path):
    model = quantized(tiny("llama", intermediate_size=32), "int4")
    model.save_pretrained(tmp_path)
    assert_same_bits(from_pretrained(tmp_path, attn_implementation="eager"), model)


@pytest.mark.parametrize("was_quantized", [False, True])
def test_an_earlier_saves_file_is_not_loaded_in_place_of_the_shards(was_quantized, tmp_path):
    """transformers leaves model.safetensors there, and prefers it to the index."""
    (quantized(tiny("llama")) if was_quantized else tiny("llama")).save_pretrained(tmp_path)
    model = quantized(tiny("llama", rms_norm_eps=0.1))
    model.save_pretrained(tmp_path, max_shard_size="40KB")
    with pytest.raises(ValueError, match=r"model\.safetensors is not from the save"):
        from_pretrained(tmp_path)
    (tmp_path / "model.safetensors").unlink()
    assert_same_bits(from_pretrained(tmp_path, attn_implementation="eager"), model)


def test_a_save_that_stopped_midway_is_not_mixed_with_the_one_before(tmp_path, monkeypatch):
    model = quantized(tiny("llama"), "int8")
    model.save_pretrained(tmp_path, max_shard_size="40KB")
    save = Mock(wraps=save_file, side_effect=[DEFAULT, OSError("No space left on device")])
    monkeypatch.setattr("transformers.modeling_utils.safe_save_file", save)
    with pytest.raises(OSError, match="No space"):
        model.save_pretrained(tmp_path, max_shard_size="40KB")
    with pytest.raises(ValueError, match=r"00002-of-\d+\.safetensors is not from the save"):
        from_pretrained(tmp_path)


def test_a_layer_in_two_places_is_refused_before_anything_is_written(tmp_path):
    model = tiny("llama")
    model.model.layers[1].mlp = model.model.layers[0].mlp
    with pytest.raises(NotImplementedError, match=r"layers\.1\.mlp\.gate_proj is also"):
        quantized(model).save_pretrained(tmp_path)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("kind", ["llama", "mixtral"])
@pytest.mark.parametrize("name", ["awq", "gptq", "fp8", "modelopt fp8", "modelopt nvfp4"])
def test_another_librarys_checkpoint_is_saved_bit_for_bit(name, kind, tmp_path):
    writers.write(tmp_path, tiny(kind), *FORMATS[name][:2])
    model = from_pretrained(tmp_path, dtype=torch.bfloat16)
    model.save_pretrained(tmp_path / "again")
    assert_same_bits(from_pretrained(tmp_path / "again"), model)


def test_falcons_linear_layers_are_quantised_and_saved(tmp_path):
    model = quantized(tiny("falcon", bias=True), "int8")
    assert sum(isinstance(each, qk.nn.Linear) for each in model.modules()) == 8
    inputs = batch(None)
    assert relative_error(logits(model, inputs), logits(tiny("falcon", bias=True), inputs)) < 0.05
    model.save_pretrained(tmp_path)
    assert_same_bits(from_pretrained(tmp_path, attn_implementation="eager"), model)


def test_experts_are_saved_under_the_names_that_other_engines_read(tmp_path):
    quantized(tiny("mixtral"), "int4").save_pretrained(tmp_path)
    block = "model.layers.1.block_sparse_moe"
    assert f"{block}.experts.3.w3.weight_packed" in load_file(tmp_path / "model.safetensors")
    ignore = json.loads((tmp_path / "config.json").read_text())["quantization_config"]["ignore"]
    assert {"lm_head", f"{block}.gate"} <= set(ignore)


def test_transformers_alone_refuses_our_format(tmp_path):
    quantized(tiny("llama"), "int8").save_pretrained(tmp_path / "dense")
    quantized(tiny("gpt_oss"), "int8", skip="self_attn").save_pretrained(tmp_path / "experts")
    program = """
import sys, pytest, transformers
for folder in sys.argv[1:]:
    with pytest.raises(RuntimeError, match="mismatch"):
        transformers.AutoModelForCausalLM.from_pretrained(folder)
"""
    subprocess.run([sys.executable, "-c", program, *tmp_path.iterdir()], check=True)


def test_saving_leaves_a_shared_config_alone_and_refuses_a_part(tmp_path):
    model = tiny("llama")
    shared = model.config
    huggingface.quantize_model(model)
    with pytest.raises(NotImplementedError, match="save the whole"):
        model.base_model.save_pretrained(tmp_path)
    assert not any(tmp_path.iterdir())
    model.save_pretrained(tmp_path)
    assert not hasattr(shared, "quantization_config")


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("llama", {"dtype": "INT8", "skip": "layers.0.mlp"}),
        ("gpt2", {"dtype": "int4"}),
        ("t5", {}),
        ("rwkv", {}),
        ("jamba", {"dtype": "int8"}),
        ("zamba2", {}),
        ("mixtral", {"dtype": "nvfp4"}),
        ("granitemoe", {"dtype": "int8"}),
        ("gpt_oss", {"dtype": "mxfp4"}),
    ],
    ids=str,
)
def test_quantising_while_loading_gives_the_same_model(kind, options, tmp_path, device):
    tiny(kind).save_pretrained(tmp_path)
    keywords = {"dtype": torch.bfloat16, "device_map": device}
    want = quantized(from_pretrained(tmp_path, **keywords), **options)
    recipe = huggingface.QuantizationConfig(**options)
    model = from_pretrained(tmp_path, quantization_config=recipe, **keywords)
    assert_same_bits(model, want)
    model.save_pretrained(tmp_path / "saved")
    assert_same_bits(from_pretrained(tmp_path / "saved", **keywords), want)


def test_an_automatic_device_map_plans_with_the_quantised_sizes(tmp_path):
    model = tiny("mixtral", num_hidden_layers=8)
    model.save_pretrained(tmp_path / "plain")
    keywords = {"device_map": "auto", "max_memory": {"cpu": layer_bytes(model) // 2}}
    recipe = huggingface.QuantizationConfig()
    model = from_pretrained(tmp_path / "plain", quantization_config=recipe, **keywords)
    model.save_pretrained(tmp_path / "saved")
    assert_same_bits(from_pretrained(tmp_path / "saved", **keywords), model)
    keywords["max_memory"]["cpu"] //= 4
    with pytest.raises(NotImplementedError, match="offloads"):
        from_pretrained(tmp_path / "saved", **keywords)


@pytest.mark.parametrize("while_loading", [False, True])
def test_each_weight_is_freed_before_the_next_layer_is_read(while_loading, tmp_path, monkeypatch):
    tiny("mixtral").save_pretrained(tmp_path)
    seen, alive, quantize = [], [], Recipe.quantize

    def counting(recipe, weight):
        seen.append(weakref.ref(weight.untyped_storage()))
        alive.append(sum(storage() is not None for storage in seen))
        return quantize(recipe, weight)

    monkeypatch.setattr(Recipe, "quantize", counting)
    if while_loading:
        recipe = huggingface.QuantizationConfig()
        from_pretrained(tmp_path, dtype=torch.bfloat16, quantization_config=recipe)
    else:
        huggingface.quantize_model(tiny("mixtral"))
    assert len(seen) > 12 and max(alive) <= 2


@pytest.mark.parametrize(
    ("weight", "cause"), [(None, "lacks .*up_proj.weight"), (torch.ones(8, 64), r"shape \[8, 64\]")]
)
def test_quantising_while_loading_refuses_a_missing_or_misshapen_weight(weight, cause, tmp_path):
    tiny("llama").save_pretrained(tmp_path)
    writers.edit(tmp_path, {"model.layers.0.mlp.up_proj.weight": weight})
    with pytest.raises(ValueError, match=cause):
        from_pretrained(tmp_path, quantization_config=huggingface.QuantizationConfig())


def test_the_command_reports_the_kl_and_saves(tmp_path, capsys, monkeypatch):
    main = pytest.importorskip("quantkernels.huggingface.__main__").main
    source, text = tmp_path / "source", tmp_path / "text"
    tiny("llama", vocab_size=384).save_pretrained(source)
    transformers.GPT2Tokenizer({chr(code): code for code in range(384)}, []).save_pretrained(source)
    text.write_text("Tom appeared on the sidewalk.\r\n" * 4, encoding="utf-8-sig")

    def kl(dtype, *options):
        main([str(source), str(tmp_path / dtype), "--dtype", dtype, "--tokens", "64", *options])
        return float(capsys.readouterr().out.partition("original: ")[2].split()[0])

    assert 0 < 10 * kl("INT8") < kl("int4", "--text", str(text))
    assert_same_bits(from_pretrained(tmp_path / "INT8"), quantized(from_pretrained(source), "int8"))
    for folder, options, cause in (
        ("int4", [], "give a new or empty folder"),
        ("new", ["--skip", "dwon_proj"], "names no module"),
        ("new", ["--text", str(tmp_path / "absent")], "No such file"),
    ):
        with pytest.raises(SystemExit):
            main([str(source), str(tmp_path / folder), *options])
        assert cause in capsys.readouterr().err and not (tmp_path / "new").exists()

    full = Mock(side_effect=SafetensorError("No space left on device"))
    monkeypatch.setattr("transformers.modeling_utils.safe_save_file", full)
    with pytest.raises(SystemExit):
        main([str(source), str(tmp_path / "new"), "--tokens", "0"])
    assert "No space" in capsys.readouterr().err and not any((tmp_path / "new").iterdir())
