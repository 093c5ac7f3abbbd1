"""quantize_model's attention=True is causal and accurate, and survives what is done to models."""

import copy
import io

import pytest
import torch
from tiny_models import VOCABULARY, batch, huggingface, logits, quantized, tiny, transformers
from torch_reference import relative_error

ALL_BUT_ATTENTION = ["*_proj", "mlp", "norm", "*_layernorm"]


def attention_alone(model, **options):
    """Its only converted linear layer is one that never runs."""
    model = copy.deepcopy(model)
    model.base_model.unused = torch.nn.Linear(16, 16, device=model.device)
    return quantized(model, attention=True, skip=ALL_BUT_ATTENTION, **options)


def with_key_offset(model):
    """As in Qwen 2, four channels of the keys lie near 300. RoPE turns them very slowly."""
    for layer in model.model.layers:
        layer.self_attn.k_proj.bias.data[[7, 15, 23, 31]] = torch.tensor(
            [300.0, -300, -300, 300], device=model.device
        )
    return model


def qwen2(device="cpu", **changes):
    rope = {"rope_type": "default", "rope_theta": 1e6}
    return tiny("qwen2", device, rope_parameters=rope, **changes)


@pytest.mark.parametrize("attention", [False, True])
@pytest.mark.parametrize("scale_mode", ["tensor", "row", "block"])
@torch.no_grad()
def test_later_tokens_padding_and_other_sequences_change_no_bit(scale_mode, attention, device):
    model = tiny("llama", device).bfloat16()
    model = quantized(model, scale_mode=scale_mode, attention=attention)
    ids, other = torch.randint(2, VOCABULARY, (2, 2, 150), device=device)
    mask = torch.ones_like(ids)
    mask[0, :10] = 0
    other[0, 10:40] = ids[0, 10:40]
    got, want = (model(x, attention_mask=mask).logits[0, 10:40] for x in (other, ids))
    assert torch.equal(got, want)


@pytest.mark.parametrize("kind", ["llama", "mistral", "gemma2", "gpt_oss"])
def test_it_follows_the_unquantised_attention(kind, device):
    """Gemma 2 has a soft cap, and gpt-oss sinks. Both notice the keys' mean."""
    original = tiny(kind, device, attention_bias=True)
    for layer in original.model.layers:
        if layer.self_attn.k_proj.bias is not None:
            layer.self_attn.k_proj.bias.data += 1
    model, inputs = attention_alone(original), batch("left", tokens=40)
    assert 1e-3 < relative_error(logits(model, inputs), logits(original, inputs)) < 3e-2


@pytest.mark.parametrize("start", [0, 32_000])
def test_a_large_key_offset_costs_little_at_any_position(start, device):
    inputs = batch(None, tokens=64) | {"position_ids": start + torch.arange(64)[None]}

    def error(model):
        return relative_error(logits(attention_alone(model), inputs), logits(model, inputs))

    assert error(with_key_offset(qwen2(device))) < 5 * error(qwen2(device))


@pytest.mark.parametrize("attention", [False, True])
def test_a_large_key_offset_costs_a_quantised_model_no_accuracy(attention, device):
    inputs = batch(None, tokens=128)

    def error(model):
        got = logits(quantized(model, attention=attention), inputs)
        return relative_error(got, logits(model, inputs))

    assert error(with_key_offset(qwen2(device))) < 1.4 * error(qwen2(device))


def statistics(model):
    return torch.cat([x for key, x in model.state_dict().items() if ".int8_attention." in key])


def test_calibration_data_is_used_in_any_form_and_its_padding_is_not():
    original, ids = tiny("gpt2"), torch.randint(2, VOCABULARY, (2, 20))
    padded = {
        "input_ids": torch.cat([ids, torch.zeros_like(ids)], 1),
        "attention_mask": (torch.arange(40) < 20).long().expand(2, -1),
    }
    first, *others = (
        statistics(quantized(original, attention=True, calibration=calibration))
        for calibration in (ids, iter(ids), transformers.BatchEncoding(padded), None)
    )
    assert [torch.allclose(first, other, atol=1e-4) for other in others] == [True, True, False]


def test_calibration_leaves_the_mode_and_the_random_state():
    model, state = tiny("gpt2").train(), torch.get_rng_state()
    huggingface.quantize_model(model, attention=True, kv_cache="int8")
    assert all(module.training for module in model.modules())
    assert torch.equal(torch.get_rng_state(), state)


def test_a_model_that_shares_its_config_is_left_alone():
    first, inputs = tiny("llama"), batch(None)
    second = type(first)(first.config).eval()
    before = logits(second, inputs)
    huggingface.quantize_model(first, attention=True)
    assert first.config._attn_implementation == "quantkernels"
    assert first.model.layers[0].self_attn.config is first.config
    assert torch.equal(logits(second, inputs), before)


def test_a_skipped_layer_attends_in_the_models_type(device):
    original, ids = tiny("llama", device), batch(None)["input_ids"].to(device)
    model = quantized(original, attention=True, skip="layers.0")
    got, want = (m(ids, output_hidden_states=True).hidden_states for m in (model, original))
    assert relative_error(got[1], want[1].double().cpu()) < 1e-5
    assert relative_error(got[2], want[2].double().cpu()) > 1e-2


@pytest.mark.parametrize("attention", [False, True])
def test_gemma_4_runs_with_its_heads_of_512(attention, device):
    original, inputs = tiny("gemma4_text", device), batch("left")
    model = copy.deepcopy(original)
    report = huggingface.quantize_model(model, "int8", attention=attention)
    if attention:
        assert report.kept["attention"].names == ["model.layers.1.self_attn"]
    assert relative_error(logits(model, inputs), logits(original, inputs)) < 0.2


def test_it_survives_copying_pickling_and_moving(device):
    model, inputs = quantized(with_key_offset(qwen2()), attention=True), batch("left")
    want, file = logits(model, inputs), io.BytesIO()
    torch.save(model, file)
    file.seek(0)
    for other in (copy.deepcopy(model), torch.load(file, weights_only=False)):
        assert torch.equal(logits(other, inputs), want)
    assert relative_error(logits(model.to(device, torch.float16), inputs), want) < 0.2


def test_a_state_dict_brings_its_statistics():
    inputs = batch("left")
    saved = quantized(with_key_offset(qwen2()), attention=True, calibration=inputs)
    model = quantized(qwen2(), attention=True)
    model.load_state_dict(saved.state_dict())
    assert torch.equal(logits(model, inputs), logits(saved, inputs))


def test_a_state_dict_without_statistics_gets_new_ones():
    saved, model = quantized(with_key_offset(qwen2())), quantized(qwen2(), attention=True)
    before = statistics(model)
    partial = model.load_state_dict({"lm_head.weight": saved.lm_head.weight}, strict=False)
    assert any("k_mean" in key for key in partial.missing_keys)
    assert torch.equal(statistics(model), before)
    model.load_state_dict(saved.state_dict())
    assert before.abs().max() < 10 and statistics(model).abs().max() > 250


@pytest.mark.parametrize("kv_cache", [None, "int8"])
def test_sequences_packed_in_a_row_give_what_they_do_alone(kv_cache):
    model = attention_alone(qwen2(), kv_cache=kv_cache)
    ids, starts = batch(None)["input_ids"][:1], torch.tensor([0, 5, 12])
    inputs = {"input_ids": ids, "position_ids": torch.tensor([[*range(5), *range(7)]])}
    inputs |= {"cu_seq_lens_q": starts, "cu_seq_lens_k": starts}
    apart = [logits(model, {"input_ids": part}) for part in ids.split([5, 7], 1)]
    assert relative_error(logits(model, inputs), torch.cat(apart, 1)) < 1e-3
