"""quantize_model swaps what it should, keeps the model's meaning, and refuses with a cause."""

import copy

import pytest
import quantkernels as qk
import torch
from tiny_models import batch, logits, on, quantized, tiny, transformers
from torch_reference import relative_error

huggingface = pytest.importorskip("quantkernels.huggingface")
quantize_model = huggingface.quantize_model

# A product of e4m3 operands errs by about 4%, and the logits lie behind a dozen of them.
FP8_ERROR = 0.2
FUSED = ["gpt2", "llama", "mistral", "qwen2", "qwen3", "phi3", "gemma", "gemma2", "gemma3_text"]
NORMS = (qk.nn.LayerNorm, qk.nn.RMSNorm)


def names(model, kinds):
    return [name for name, module in model.named_modules() if isinstance(module, kinds)]


def quantizing_norms(model):
    return [name for name in names(model, NORMS) if model.get_submodule(name).quantize_to]


def inputs_for(kind):
    decoded = {"decoder_input_ids": batch(None, 7)["input_ids"]} if kind == "t5" else {}
    return batch("right") | decoded


@pytest.mark.parametrize("kind", [*FUSED, "olmo2", "cohere", "gpt_oss", "bert", "t5"])
def test_every_layer_is_swapped_and_means_the_same(kind, device):
    original, inputs = tiny(kind, device), inputs_for(kind)
    # int8 errs a third as much as e4m3, so a wrong layer stands out further.
    model = quantized(original, "int8")
    body = model.base_model
    plain = names(body, (torch.nn.Linear, transformers.pytorch_utils.Conv1D))
    assert plain == (["lm_head"] if body is model else [])
    norms = [module for module in body.modules() if type(module).__name__.endswith("Norm")]
    assert norms and all(isinstance(norm, NORMS) for norm in norms)
    assert len(quantizing_norms(model)) == (4 if kind in FUSED else 2 if kind == "gpt_oss" else 0)
    assert not any(module.training for module in model.modules())
    assert 1e-3 < relative_error(logits(model, inputs), logits(original, inputs)) < FP8_ERROR / 3


@pytest.mark.parametrize("scale_mode", ["tensor", "row", "block"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
def test_generation_follows_the_unquantised_model(dtype, scale_mode, device):
    original, inputs = tiny("gemma2", device), on(device, batch("left"))
    model = quantized(copy.deepcopy(original).to(dtype), scale_mode=scale_mode, attention=True)
    options = {"max_new_tokens": 4, "output_logits": True, "return_dict_in_generate": True}
    options["prefix_allowed_tokens_fn"] = lambda _, ids: [len(ids)]
    # On a GPU transformers compiles a static cache's steps, which takes half a minute.
    options["disable_compile"] = scale_mode != "row"
    want = torch.stack(original.generate(**inputs, **options).logits).cpu().double()
    for cache in ("dynamic", "static"):
        got = model.generate(**inputs, **options, cache_implementation=cache).logits
        assert 1e-2 < relative_error(torch.stack(got), want) < FP8_ERROR


def test_beam_search_finds_what_the_quantised_model_scores_best(device):
    model, inputs = quantized(tiny("gpt2", device)), on(device, batch(None))
    found = model.generate(**inputs, max_new_tokens=2, num_beams=97, length_penalty=0.0)
    greedy = model.generate(**inputs, max_new_tokens=2)

    def score(ids):
        scores = logits(model, {"input_ids": ids}).log_softmax(-1)[:, -3:-1]
        return scores.gather(2, ids[:, -2:, None].cpu()).sum((1, 2))

    assert (score(found) >= score(greedy) - 0.05).all()


def test_a_norm_that_quantises_gives_the_bits_of_one_that_does_not(device):
    inputs = batch("left")
    for scale_mode in ("tensor", "row", "block"):
        model = quantized(tiny("llama", device), scale_mode=scale_mode)
        fused = logits(model, inputs)
        for name in quantizing_norms(model):
            model.get_submodule(name).quantize_to = None
        assert torch.equal(fused, logits(model, inputs))


def test_by_default_attention_and_the_config_are_left_alone():
    model = tiny("llama", attention="sdpa")
    config = model.config
    quantize_model(model, "e4m3fnuz")
    assert model.config is config and config._attn_implementation == "sdpa"


def test_it_compiles_whole_for_a_prompt_and_for_a_step():
    model = quantized(tiny("llama", num_hidden_layers=1), scale_mode="block", attention=True)
    inputs = batch("left")
    options = {"max_new_tokens": 3, "output_logits": True, "return_dict_in_generate": True}
    options["cache_implementation"] = "static"
    want = model.generate(**inputs, **options).logits
    torch.compiler.reset()
    model.forward = torch.compile(model.forward, fullgraph=True, backend="eager")
    assert torch.equal(torch.stack(model.generate(**inputs, **options).logits), torch.stack(want))


def test_skip_keeps_layers_and_their_norms_in_the_models_type():
    original, inputs = tiny("llama"), batch(None)
    model = quantized(original, skip=["layers.0", "*.1.mlp.up_*"])
    assert len(names(model, qk.nn.Linear)) == 6
    assert quantizing_norms(model) == ["model.layers.1.input_layernorm"]
    assert relative_error(logits(model, inputs), logits(original, inputs)) < FP8_ERROR
    assert len(names(quantized(original, skip="down_proj"), qk.nn.Linear)) == 12
    assert len(names(quantized(original, skip=None), qk.nn.Linear)) == 14


def test_the_report_says_what_was_converted():
    model = tiny("gpt_oss")
    total = sum(weight.numel() for weight in model.parameters())
    projections = [p for name, p in model.named_parameters() if ".1.self_attn." in name]
    report = quantize_model(model, attention=True, skip="layers.0.self_attn")
    assert report.converted["linear layers"].names == names(model, qk.nn.Linear)
    sinks = 4
    assert report.converted["linear layers"].weights == sum(map(torch.numel, projections)) - sinks
    assert report.converted["attention"].names == ["model.layers.1.self_attn"]
    assert report.kept["attention"].names == ["model.layers.0.self_attn"]
    assert {"embeddings", "head", "MoE routers", "skipped"} <= set(report.kept)
    experts = [f"model.layers.{layer}.mlp.experts" for layer in (0, 1)]
    assert report.converted["stacked experts"].names == experts
    assert report.share == sum(part.weights for part in report.converted.values()) / total
    assert str(report).startswith(f"Converted {report.share:.1%} of {total:,} weights\n")


def test_a_shared_layer_stays_shared():
    model = tiny("llama")
    first, second = (layer.mlp for layer in model.model.layers)
    second.up_proj = first.up_proj
    quantize_model(model)
    assert isinstance(first.up_proj, qk.nn.Linear) and second.up_proj is first.up_proj


def test_a_state_dict_loads_into_a_model_quantised_alike():
    saved, inputs = quantized(tiny("gpt2")), batch(None)
    other = tiny("gpt2")
    for parameter in other.parameters():
        parameter.data *= 2
    quantize_model(other)
    other.load_state_dict(saved.state_dict())
    assert torch.equal(logits(other, inputs), logits(saved, inputs))


class _Base(torch.nn.RMSNorm):
    def __init__(self):
        super().__init__(64, 1e-6)


class GatedNorm(_Base):
    def forward(self, x, gate=None):
        return super().forward(x if gate is None else x * gate)


class GroupedNorm(_Base):
    def forward(self, x):
        return (
            torch.rms_norm(x.unflatten(-1, (2, 32)), [32], eps=self.eps).flatten(-2) * self.weight
        )


class EpsOutsideNorm(_Base):
    def forward(self, x):
        return x / (x.square().mean(-1, keepdim=True).sqrt() + self.eps) * self.weight


class ChannelsFirstNorm(_Base):
    def forward(self, x):
        return super().forward(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


@pytest.mark.parametrize("kind", [GatedNorm, GroupedNorm, EpsOutsideNorm, ChannelsFirstNorm])
def test_a_norm_that_computes_something_else_is_kept(kind):
    model = tiny("llama")
    model.model.norm = kind()
    quantize_model(model)
    assert type(model.model.norm) is kind


def test_a_refusal_names_the_cause_and_changes_nothing():
    def calibrated(calibration):
        return {"attention": True, "calibration": calibration}

    hooked, llama, ids = tiny("llama"), tiny("llama"), batch(None)["input_ids"]
    hooked.model.norm.register_forward_hook(lambda *_: None)
    for cause, model, options in (
        ("scale_mode is 'rows'; use one of tensor, row, block", llama, {"scale_mode": "rows"}),
        ("dtype is 'e5m2'; use one of e4m3", llama, {"dtype": "e5m2"}),
        ("skip has 'dwon_proj', which names no module", llama, {"skip": ["mlp", "dwon_proj"]}),
        ("skip has a value of type type; use modules' names", llama, {"skip": torch.nn.Linear}),
        ("skip has a value of type LlamaMLP", llama, {"skip": [llama.model.layers[0].mlp]}),
        ("has no nn.Linear or Conv1D outside its head and skip", llama, {"skip": "layers"}),
        ("model.norm has a hook", hooked, {}),
        ("q_proj.weight is torch.float64 on cpu", tiny("llama").double(), {}),
        ("q_proj.weight is torch.float32 on meta", tiny("llama", "meta"), {}),
        ("attention of its own.*attention=False", tiny("bloom"), {"attention": True}),
        ("quantised already", quantized(llama), {}),
        ("serves only attention", llama, {"calibration": ids}),
        ("calibration has a value of type str", llama, calibrated("Tom")),
        ("calibration is empty", llama, calibrated([])),
        ("calibration has 3 tokens", llama, calibrated(ids[0, :3])),
        ("does not run on calibration .IndexError", llama, calibrated(ids + 1000)),
        ("NaN or infinite", llama, calibrated({"inputs_embeds": torch.ones(1, 20, 64) / 0})),
        ("passes key_gate", llama, calibrated({"input_ids": ids, "key_gate": ids})),
    ):
        before = repr(model)
        with pytest.raises((ValueError, NotImplementedError), match=cause):
            quantize_model(model, **options)
        assert (repr(model), model.config._attn_implementation) == (before, "eager")
    with pytest.raises(ValueError, match="model is of type Linear; use a module that holds"):
        quantize_model(torch.nn.Linear(2, 2))
