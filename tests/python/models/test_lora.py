"""PEFT's LoRA on a quantised model: training, saving and merging."""

import copy

import pytest
import torch
from tiny_models import batch, huggingface, logits, on, quantized, tiny
from torch_reference import assert_identical, relative_error

peft = pytest.importorskip("peft")
TARGETS = ["q_proj", "v_proj", "down_proj"]


def adapted(order, model, config, *recipe, **options):
    if order == "adapters first":
        return quantized(peft.get_peft_model(model, config), *recipe, **options)
    return huggingface.add_lora(quantized(model, *recipe, **options), config)


def with_small_change(model):
    """Its change to a weight is far below one step of int4."""
    for name, parameter in model.named_parameters():
        if "lora_B" in name:
            parameter.data.normal_(std=0.01)
    return model.eval()


either_order = pytest.mark.parametrize("order", ["adapters first", "quantised first"])


@either_order
@pytest.mark.parametrize("dtype", ["int8", "int4"])
def test_it_trains_and_nothing_else_changes(device, dtype, order):
    config = peft.LoraConfig(target_modules=TARGETS, r=8)
    model = adapted(order, tiny("llama", device, "quantkernels"), config, dtype)
    frozen, inputs = copy.deepcopy(model.state_dict()), on(device, batch(None))
    optimizer = torch.optim.Adam([each for each in model.parameters() if each.requires_grad], 1e-2)
    losses = []
    for _ in range(15):
        optimizer.zero_grad()
        losses.append(model(**inputs, labels=inputs["input_ids"]).loss)
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < 0.7 * losses[0]
    changed = {name for name, x in model.state_dict().items() if not torch.equal(x, frozen[name])}
    assert changed == {name for name in frozen if "lora_" in name}


@pytest.mark.parametrize(("kind", "layers"), [("llama", 14), ("gpt2", 8), ("mixtral", 8)])
def test_all_linear_finds_the_quantised_layers_and_starts_unchanged(kind, layers):
    base, inputs = quantized(tiny(kind), "int8"), batch(None)
    want = logits(base, inputs)
    model = huggingface.add_lora(base, peft.LoraConfig(target_modules="all-linear"))
    assert sum("lora_A" in name for name, _ in model.named_parameters()) == layers
    assert relative_error(logits(model, inputs), want) < 5e-3


@either_order
@pytest.mark.parametrize("kind", ["qwen2", "gpt2"])
@pytest.mark.filterwarnings("ignore:fan_in_fan_out")
def test_merging_keeps_a_small_change_and_saves(kind, order, tmp_path):
    config = peft.LoraConfig(target_modules=TARGETS if kind == "qwen2" else ["c_proj"], r=8)
    model, inputs = with_small_change(adapted(order, tiny(kind), config, "int4")), batch(None)
    want = logits(model, inputs)
    with model.disable_adapter():
        effect = relative_error(logits(model, inputs), want)
    merged = huggingface.merge_lora(model)
    assert not any("lora" in name for name in merged.state_dict())
    assert relative_error(logits(merged, inputs), want) < effect / 3
    merged.save_pretrained(tmp_path)
    again = huggingface.from_pretrained(tmp_path, attn_implementation="eager")
    assert_identical(logits(again, inputs), logits(merged, inputs))


def test_a_saved_adapter_loads_onto_a_quantised_checkpoint(tmp_path):
    quantized(tiny("llama"), "int8").save_pretrained(tmp_path / "base")
    config, inputs = peft.LoraConfig(target_modules="all-linear"), batch(None)
    model = huggingface.add_lora(huggingface.from_pretrained(tmp_path / "base"), config)
    with_small_change(model).save_pretrained(tmp_path / "lora")
    again = huggingface.add_lora(huggingface.from_pretrained(tmp_path / "base"), tmp_path / "lora")
    assert_identical(logits(again.eval(), inputs), logits(model, inputs))
    assert config.target_modules == "all-linear"


def test_refusals():
    model = quantized(tiny("llama"))
    with pytest.raises(NotImplementedError, match="'pissa' needs unquantised weights"):
        huggingface.add_lora(model, peft.LoraConfig(init_lora_weights="pissa"))
    with pytest.raises(ValueError, match="lora is a IA3Config"):
        huggingface.add_lora(model, peft.IA3Config())
    with pytest.raises(ValueError, match="model is a LlamaForCausalLM"):
        huggingface.merge_lora(model)
