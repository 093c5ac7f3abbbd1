"""Continuous batching on the paged cache gives each request what it gets alone."""

import pytest
import torch
from test_fp8_cache import LAYOUTS, write
from test_int8_cache import cache_alone
from tiny_models import LLAMA, huggingface, quantized, tiny, transformers

pytest.importorskip("transformers", minversion="5.27")

NEW_TOKENS = 6
# One prompt is cut into chunks, two share their first pages, and one has a single token.
LENGTHS = [40, 3, 21, 1, 17]


def prompts():
    made = [torch.randint(2, 97, (length,)).tolist() for length in LENGTHS]
    return [*made, made[0][:19] + made[1]]


def settings():
    greedy = transformers.GenerationConfig(max_new_tokens=NEW_TOKENS, eos_token_id=-1)
    batching = transformers.ContinuousBatchingConfig(
        page_size=8, num_blocks=40, max_batch_tokens=24, return_logprobs=True
    )
    return {"generation_config": greedy, "continuous_batching_config": batching}


@torch.no_grad()
def worst_difference(model, alone):
    """Between each generated token's log-probability, and the one that `alone` gives it."""
    inputs = prompts()
    with huggingface.paged_attention(model):
        results = list(model.generate_batch(inputs, **settings()).values())
    assert [result.error for result in results] == [None] * len(inputs)
    differences = []
    for prompt, result in zip(inputs, results, strict=True):
        assert len(result.generated_tokens) == NEW_TOKENS
        ids = torch.tensor([prompt + result.generated_tokens], device=alone.device)
        want = alone(ids).logits[0, len(prompt) - 1 : -1].double().log_softmax(-1)
        want = want.gather(1, ids[0, len(prompt) :, None])[:, 0].cpu()
        differences.append((torch.tensor(result.logprobs) - want).abs().max())
    return max(differences)


def cache_bytes(model):
    with (
        huggingface.paged_attention(model),
        model.continuous_batching_context_manager(**settings()) as manager,
    ):
        return manager.batch_processor.cache.cache_tensor.nbytes


MLA = {
    "num_key_value_heads": 4,
    "first_k_dense_replace": 2,
    "intermediate_size": 96,
    "kv_lora_rank": 32,
    "q_lora_rank": 32,
    "qk_rope_head_dim": 8,
    "qk_nope_head_dim": 16,
    "v_head_dim": 16,
}


@pytest.mark.parametrize(
    "kind", ["llama", "gpt2", "mistral", "gemma2", "gpt_oss", "qwen3_moe", "deepseek_v3"]
)
def test_an_unquantised_cache_matches_eager_attention(kind, device):
    model = tiny(kind, device, **(MLA if kind == "deepseek_v3" else {}))
    assert worst_difference(model, model) < 1e-4
    assert model.config._attn_implementation == "eager"


@pytest.mark.parametrize("kind", ["llama", "mistral", "gemma2", "gpt_oss"])
def test_an_int8_cache_is_that_of_generate(kind, device):
    original = tiny(kind, device, attention_bias=True)
    for layer in original.model.layers:
        if layer.self_attn.k_proj.bias is not None:
            layer.self_attn.k_proj.bias.data += 1
    model = cache_alone(original)
    assert worst_difference(model, model) < 1e-2
    assert 1e-3 < worst_difference(model, original) < 0.1


def test_a_model_with_a_lora_keeps_its_window_and_its_int8_cache(device):
    peft = pytest.importorskip("peft")
    adapter = peft.LoraConfig(target_modules=["o_proj"], init_lora_weights=False)
    base = quantized(tiny("mistral", device), "int8", weight_only=True, kv_cache="int8")
    model = huggingface.add_lora(base, adapter).eval()
    assert worst_difference(model, model) < 2e-2
    assert cache_bytes(model) < 0.4 * cache_bytes(tiny("mistral", device))


def test_an_e4m3_cache_is_that_of_generate(tmp_path, device):
    folder = write(tmp_path, LAYOUTS["per head"])
    model = huggingface.from_pretrained(folder, kv_cache="e4m3", device_map=device)
    assert worst_difference(model, model) < 1e-2
    assert worst_difference(model, huggingface.from_pretrained(folder, device_map=device)) > 0.1


def test_an_int8_cache_takes_about_half_the_memory(device):
    model = tiny("llama", device, head_dim=128, num_key_value_heads=4).bfloat16()
    assert cache_bytes(quantized(model, "int8", kv_cache="int8")) / cache_bytes(model) == 132 / 256


def test_other_calls_within_the_context_are_refused():
    model = tiny("llama")
    with huggingface.paged_attention(model), pytest.raises(RuntimeError, match="generate_batch"):
        model(torch.ones(1, 3, dtype=torch.int64))
    with pytest.raises(NotImplementedError, match="BloomForCausalLM does not use"):
        huggingface.paged_attention(tiny("bloom")).__enter__()
    with huggingface.paged_attention(model), pytest.raises(RuntimeError, match="already"):
        huggingface.paged_attention(model).__enter__()
    with pytest.raises(NotImplementedError, match="layer 1 has no 8-bit KV cache"):
        huggingface.paged_attention(quantized(model, kv_cache="int8", skip="layers.1")).__enter__()


@pytest.mark.parametrize("kind", ["doge", "diffllama"])
def test_computing_with_the_cache_is_refused_by_name(kind):
    model = tiny(kind, **LLAMA)
    with huggingface.paged_attention(model):
        (result,) = model.generate_batch([[5, 6, 7]], **settings(), warmup=False).values()
    assert "computes with its cached keys" in result.error
