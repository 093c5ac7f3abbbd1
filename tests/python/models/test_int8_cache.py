"""quantize_model's kv_cache="int8" halves the cache, and serves every way of generating."""

import copy
import io

import pytest
import torch
from test_int8_attention import qwen2, with_key_offset
from tiny_models import batch, huggingface, logits, on, quantized, tiny, transformers
from torch_reference import real, relative_error


def cache_alone(model, **options):
    """Its only converted linear layer is one that never runs."""
    model = copy.deepcopy(model)
    layers = [name for name, each in model.named_modules() if hasattr(each, "weight")]
    layers += [name for name, _ in model.named_modules() if name.endswith("mlp")]
    model.base_model.unused = torch.nn.Linear(16, 16, device=model.device)
    return quantized(model, kv_cache="int8", skip=layers, **options)


def code_types(cache):
    return [getattr(layer, "stored", layer).keys.dtype for layer in cache.layers]


def generate(model, inputs, **options):
    keywords = {"max_new_tokens": 8, "return_dict_in_generate": True, "output_logits": True}
    return model.generate(**on(model.device, inputs), **keywords | options)


@pytest.mark.parametrize("attention", [False, True])
@pytest.mark.parametrize("kind", ["llama", "mistral", "gemma2", "gpt_oss"])
def test_it_follows_the_unquantised_cache(kind, attention, device):
    """Gemma 2 has a soft cap, and gpt-oss sinks. Both notice the keys' mean."""
    original = tiny(kind, device, attention_bias=True)
    for layer in original.model.layers:
        if layer.self_attn.k_proj.bias is not None:
            layer.self_attn.k_proj.bias.data += 1
    model, inputs = cache_alone(original, attention=attention), batch("left", tokens=40)
    assert 1e-3 < relative_error(logits(model, inputs), logits(original, inputs)) < 3e-2


def test_a_large_key_offset_costs_little(device):
    inputs = batch(None, tokens=64)

    def error(model):
        return relative_error(logits(cache_alone(model), inputs), logits(model, inputs))

    assert error(with_key_offset(qwen2(device))) < 5 * error(qwen2(device))


@torch.no_grad()
def test_it_takes_half_the_memory_and_reads_as_the_keys_and_values(device):
    original = tiny("llama", device, head_dim=128).bfloat16()
    inputs = on(device, batch(None))
    ours, theirs = (
        m(**inputs).past_key_values.layers[0] for m in (cache_alone(original), original)
    )
    held = ours.stored.keys, ours.stored.values
    assert sum(x.untyped_storage().nbytes() for x in held) < 0.52 * 2 * theirs.keys.nbytes
    assert relative_error(ours.keys, real(theirs.keys)) < 1.5e-2
    assert relative_error(ours.values, real(theirs.values)) < 1.5e-2
    with pytest.raises(AttributeError):
        ours.keys = theirs.keys


@pytest.mark.parametrize("implementation", ["dynamic", "static"])
@pytest.mark.parametrize("kind", ["gpt2", "llama", "gemma2"])
def test_each_step_gives_what_one_pass_over_its_tokens_does(kind, implementation, device):
    model, inputs = cache_alone(tiny(kind, device)), batch("left")
    made = generate(model, inputs, cache_implementation=implementation, disable_compile=True)
    assert code_types(made.past_key_values) == [torch.int8] * 2
    mask = torch.nn.functional.pad(inputs["attention_mask"], (0, 8), value=1).to(device)
    with torch.no_grad():
        want = model(made.sequences, attention_mask=mask, position_ids=(mask.cumsum(1) - 1).relu())
    assert relative_error(torch.stack(made.logits, 1), real(want.logits[:, 11:-1])) < 1e-2


def test_beams_keep_their_own_scales(device):
    model, inputs = cache_alone(tiny("llama", device)), batch(None)
    found = generate(model, inputs, num_beams=4, length_penalty=0.0, output_scores=True)
    with torch.no_grad():
        scores = model(found.sequences).logits.log_softmax(-1)[:, 11:-1]
    want = scores.gather(2, found.sequences[:, 12:, None]).sum((1, 2))
    assert relative_error(found.sequences_scores, real(want)) < 2e-3


@pytest.mark.parametrize("kind", ["llama", "mistral"])
def test_rejected_guesses_are_cropped(kind):
    model, inputs = cache_alone(tiny(kind)), {"input_ids": torch.tensor([[5, 6, 7, 8] * 3])}
    guessed = generate(model, inputs, prompt_lookup_num_tokens=3)
    assert code_types(guessed.past_key_values) == [torch.int8] * 2
    want = torch.cat(generate(model, inputs).logits)
    assert relative_error(torch.cat(guessed.logits), real(want)) < 1e-2


@torch.no_grad()
def test_the_users_cache_is_converted_if_it_is_empty_and_can_be_copied_and_reset():
    original, ids = tiny("llama"), batch(None)["input_ids"]
    model = cache_alone(original)
    want = model(ids).logits[:, 8:]
    allocated = transformers.StaticCache(model.config, max_cache_len=16)
    allocated.early_initialization(3, 2, 16, torch.float32, torch.device("cpu"))
    for cache in transformers.DynamicCache(), allocated, allocated:
        model(ids[:, :8], past_key_values=cache)
        assert code_types(cache) == [torch.int8] * 2
        got = model(ids[:, 8:], past_key_values=copy.deepcopy(cache)).logits
        assert relative_error(got, real(want)) < 1e-2 and cache.get_seq_length() == 8
        cache.reset()
    filled = original(ids[:, :8]).past_key_values
    got = model(ids[:, 8:], past_key_values=filled).logits
    assert relative_error(got, real(original(ids).logits[:, 8:])) < 1e-4


@torch.no_grad()
def test_later_tokens_and_other_sequences_change_no_bit(device):
    model = quantized(tiny("llama", device).bfloat16(), kv_cache="int8")
    ids, other = (batch(None, tokens=150)["input_ids"].to(device) for _ in range(2))
    other[0, :40] = ids[0, :40]
    assert torch.equal(model(ids).logits[0, :40], model(other).logits[0, :40])


@torch.no_grad()
def test_a_step_over_a_static_cache_compiles_whole():
    model, ids = quantized(tiny("llama"), kv_cache="int8"), batch(None)["input_ids"]
    cache = transformers.StaticCache(model.config, max_cache_len=16)
    model(ids[:, :-1], past_key_values=cache)
    want = model(ids[:, -1:], past_key_values=copy.deepcopy(cache)).logits
    step = torch.compile(model, fullgraph=True, backend="eager")
    assert relative_error(step(ids[:, -1:], past_key_values=cache).logits, real(want)) < 1e-5


@torch.no_grad()
def test_skipped_layers_and_another_attention_keep_the_models_type():
    model, inputs = tiny("llama"), batch(None)
    report = huggingface.quantize_model(model, kv_cache="int8", skip="layers.0")
    assert report.converted["KV cache"].names == ["model.layers.1.self_attn"]
    assert "attention" not in report.converted | report.kept
    assert code_types(model(**inputs).past_key_values) == [torch.float32, torch.int8]
    model.set_attn_implementation("sdpa")
    assert code_types(model(**inputs).past_key_values) == [torch.float32] * 2


def test_layers_that_share_a_cache_read_its_codes():
    kinds = ["sliding_attention", "full_attention"] * 2
    sizes = {"num_hidden_layers": 4, "layer_types": kinds, "num_kv_shared_layers": 2}
    original, inputs = tiny("gemma4_text", **sizes), batch("left")
    model = quantized(original, "int8", kv_cache="int8", weight_only=True)
    assert generate(model, inputs).past_key_values.layers[0].stored.keys.dtype == torch.int8
    want = logits(quantized(original, "int8", weight_only=True), inputs)
    assert relative_error(logits(model, inputs), want) < 0.1


def test_it_survives_saving_pickling_and_a_state_dict_without_statistics(tmp_path):
    original, inputs = with_key_offset(qwen2()), batch("left")
    model, file = quantized(original, kv_cache="int8"), io.BytesIO()
    model.save_pretrained(tmp_path)
    torch.save(model, file)
    file.seek(0)
    for other in huggingface.from_pretrained(tmp_path), torch.load(file, weights_only=False):
        assert torch.equal(logits(other, inputs), logits(model, inputs))
    stale = quantized(qwen2(), kv_cache="int8")
    stale.load_state_dict(quantized(original).state_dict())
    got, want = (each.model.layers[0].self_attn.int8_cache.k_mean for each in (stale, model))
    assert relative_error(got, real(want)) < 1e-2


@pytest.mark.parametrize(
    ("kind", "dtype", "cause"),
    [
        ("llama", "e4m3", "kv_cache is .*e4m3.*; use one of int8"),
        ("bert", "int8", "has no plain KV cache"),
        ("t5", "int8", "is an encoder-decoder"),
        ("bloom", "int8", "attention of its own .* pass kv_cache=None"),
        ("doge", "int8", "computes with what it has cached"),
    ],
)
def test_a_refusal_names_the_cause_and_changes_nothing(kind, dtype, cause):
    model = tiny(kind)
    before = repr(model)
    with pytest.raises((ValueError, NotImplementedError), match=cause):
        huggingface.quantize_model(model, kv_cache=dtype)
    assert (repr(model), model.config._attn_implementation) == (before, "eager")
