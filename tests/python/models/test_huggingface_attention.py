"""attn_implementation="quantkernels" against transformers' eager attention."""

import inspect
import math
from types import SimpleNamespace

import pytest
import torch
from tiny_models import DECODERS, WINDOW, batch, logits, on, pair, tiny, tolerance, transformers
from torch.nn import functional
from torch_reference import relative_error

huggingface = pytest.importorskip("quantkernels.huggingface")
CPU = torch.device("cpu")


@pytest.fixture
def calls(monkeypatch):
    """The options of each call to the library."""
    seen, attention = [], huggingface._attention.attention

    def record(q, k, v, **options):
        seen.append(options | {"keys": k.shape[1]})
        return attention(q, k, v, **options)

    monkeypatch.setattr(huggingface._attention, "attention", record)
    return seen


def assert_agree(models, inputs, device):
    ours, eager = (logits(model, inputs) for model in models)
    assert relative_error(ours, eager) < tolerance(device)


@pytest.mark.parametrize("kind", [*DECODERS, "llama4_text", "doge", "bert", "modernbert"])
def test_logits_with_any_padding(kind, device, calls):
    models = pair(kind, device)
    for padding in (None, "left", "right"):
        assert_agree(models, batch(padding), device)
    assert len(calls) == 3 * 2


def test_position_bias_and_cross_attention(device):
    for padding in (None, "right"):
        inputs = batch(padding) | {"decoder_input_ids": batch(None, 7)["input_ids"]}
        assert_agree(pair("t5", device), inputs, device)


def test_a_model_with_attention_of_its_own_still_gets_its_mask(calls):
    for padding in (None, "left"):
        assert_agree(pair("bloom", CPU), batch(padding), CPU)
    assert not calls


def test_causal_and_sliding_masks_take_no_memory_per_query(calls):
    model = tiny("gemma2", attention="quantkernels")
    logits(model, batch(None))
    assert [(call["causal"], call["window"], call["bias"]) for call in calls] == [
        (True, (WINDOW - 1, 0), None),
        (True, None, None),
    ]
    logits(model, batch("left"))
    assert [call["bias"].shape for call in calls[2:]] == [(3, 1, 1, 12)] * 2


def test_a_prompt_does_not_read_the_empty_part_of_a_static_cache(calls):
    model = tiny("llama", attention="quantkernels")
    model.generate(**batch(None), max_new_tokens=9, cache_implementation="static")
    assert (calls[0]["keys"], calls[0]["bias"], calls[-1]["keys"]) == (12, None, 20)


SEARCHES = {
    "dynamic": {},
    "static": {"cache_implementation": "static"},
    "uncached": {"use_cache": False},
    "beams": {"num_beams": 3},
    "chunked": {"cache_implementation": "static", "prefill_chunk_size": 5},
}


def generate(model, inputs, **options):
    return model.generate(
        **on(model.device, inputs),
        max_new_tokens=6,
        output_logits=True,
        return_dict_in_generate=True,
        **options,
    )


@pytest.mark.parametrize("search", SEARCHES)
@pytest.mark.parametrize("kind", ["gpt2", "mistral", "gemma2", "gpt_oss", "t5"])
def test_generate(kind, search, device):
    if kind == "t5" and search == "chunked":
        pytest.skip("an encoder takes its prompt whole")
    ours, eager = pair(kind, device)
    inputs = batch("left")
    # Both follow one script, so that a near tie in 16 bits cannot part them.
    options = SEARCHES[search] | {"disable_compile": True}
    if device.type != "cpu":
        options["prefix_allowed_tokens_fn"] = lambda _, ids: [len(ids) + 2]
        if search == "beams":
            pytest.skip("16 bits may reorder the beams")
    got, want = generate(ours, inputs, **options), generate(eager, inputs, **options)
    assert torch.equal(got.sequences.cpu(), want.sequences)
    error = relative_error(torch.stack(got.logits), torch.stack(want.logits).double())
    assert error < tolerance(device)


@pytest.mark.parametrize("kind", ["llama", "mistral"])
def test_several_tokens_after_a_cache(kind, device):
    inputs, results = batch("left"), []
    for model in pair(kind, device):
        cache = transformers.DynamicCache(config=model.config)
        names = inspect.signature(model.forward).parameters
        keyword = "cache" if "cache" in names else "past_key_values"  # Its older name.
        for part in (slice(0, 8), slice(8, 12)):
            step = {"input_ids": inputs["input_ids"][:, part], keyword: cache}
            last = logits(
                model, step | {"attention_mask": inputs["attention_mask"][:, : part.stop]}
            )
        assert cache.get_seq_length() == 12
        results.append(last[:2])
    assert relative_error(*results) < tolerance(device)


def test_custom_masks(device):
    ours, eager = pair("llama", device)
    ids = batch(None)["input_ids"]
    visible = (torch.rand(3, 4, 12, 12) < 0.5) | torch.eye(12, dtype=torch.bool)
    added = torch.randn(3, 1, 12, 12).masked_fill(~visible[:, :1], torch.finfo(torch.float32).min)
    for given, meant in ((visible, torch.where(visible, 0, -math.inf)), (added, added)):
        got = logits(ours, {"input_ids": ids, "attention_mask": given})
        want = logits(eager, {"input_ids": ids, "attention_mask": meant})
        assert relative_error(got, want) < tolerance(device)


def test_a_decoder_made_bidirectional(device):
    assert_agree(pair("llama", device), batch("right") | {"is_causal": False}, device)


@pytest.mark.parametrize(
    ("offsets", "use_cache"),  # transformers reads position_ids only without a cache.
    [(None, False), ([0, 5, 12], True), ([0, 5, 12], False), ([0, 12], False), ([0, 5], True)],
    ids=str,
)
def test_sequences_packed_in_one_row_stay_apart(offsets, use_cache, device, calls):
    ours, eager = pair("llama", device)
    ids, positions = batch(None)["input_ids"][:1], torch.tensor([[*range(5), *range(7)]])
    inputs = {"input_ids": ids, "position_ids": positions, "use_cache": use_cache}
    if offsets is not None:
        inputs |= dict.fromkeys(["cu_seq_lens_q", "cu_seq_lens_k"], torch.tensor(offsets))
    apart = [logits(eager, {"input_ids": part}) for part in ids.split([5, 7], 1)]
    assert relative_error(logits(ours, inputs), torch.cat(apart, 1)) < tolerance(device)
    assert [call["bias"] for call in calls] == [None, None]


def packed_rows():
    positions = [[*range(3), *range(9)], [*range(12)], [*range(7, 18), 0]]
    return {
        "input_ids": batch(None)["input_ids"],
        "position_ids": torch.tensor(positions),
        "use_cache": False,
    }


@pytest.mark.parametrize("kind", ["llama", "gemma2", "mistral"])
def test_several_packed_rows_train_without_a_stored_mask(kind, device, calls):
    models, inputs = pair(kind, device), packed_rows()
    assert_agree(models, inputs, device)
    is_varlen = [call["bias"] is None and call.get("max_seqlen_q") == 12 for call in calls]
    assert is_varlen == [True, True]
    for model in models:
        model(**on(model.device, inputs)).logits.float().square().sum().backward()
    ours, eager = (model.model.layers[0].self_attn.k_proj.weight.grad.cpu() for model in models)
    assert relative_error(ours, eager.double()) < 3 * tolerance(device)


def test_packed_rows_beside_a_head_that_no_kernel_takes(device):
    assert_agree(pair("llama", device, head_dim=272), packed_rows(), device)


def test_a_layer_compiled_alone_takes_the_models_mask():
    ours, eager = pair("mistral", CPU, num_hidden_layers=1)
    torch.compiler.reset()
    ours.model.layers[0].self_attn.compile(fullgraph=True, backend="eager")
    assert_agree((ours, eager), batch("left"), CPU)


def test_autocast():
    ours, eager = pair("llama", CPU)
    inputs = batch("left")
    with torch.autocast("cpu", torch.bfloat16):
        got = logits(ours, inputs)
    assert relative_error(got, logits(eager, inputs)) < 3e-2


def attend(*operands, mask=None, is_causal=True, **options):
    function = transformers.AttentionInterface()["quantkernels"]
    return function(SimpleNamespace(is_causal=is_causal), *operands, mask, **options)[0]


def test_without_a_mask_the_module_says_what_is_visible():
    q, k, v = torch.randn(3, 2, 4, 9, 16)
    everything = torch.ones(9, 9, dtype=torch.bool)
    for options, visible in (
        ({"is_causal": False}, everything),
        ({}, everything.tril()),
        ({"sliding_window": 3}, everything.tril().triu(-2)),
    ):
        want = functional.scaled_dot_product_attention(q, k, v, visible).transpose(1, 2)
        assert relative_error(attend(q, k, v, **options), want.double()) < 1e-5


def test_a_sparse_attentions_indices_select_its_keys(device):
    q, k, v = torch.randn(3, 2, 4, 9, 16).half()
    indices = torch.rand(2, 9, 9).argsort()[..., :4].int()
    indices[..., 0], indices[0, :, 1] = torch.arange(9), -1
    causal = torch.ones(9, 9, dtype=torch.bool).tril()
    visible = ((indices[..., None] == torch.arange(9)).any(2) & causal)[:, None]
    want = functional.scaled_dot_product_attention(q.double(), k.double(), v.double(), visible)
    q, k, v, indices = (x.to(device) for x in (q, k, v, indices))
    for mask in (None, causal[None, None].to(device), visible.to(device)):
        got = attend(q, k, v, mask=mask, indices=indices)
        assert relative_error(got, want.transpose(1, 2)) < 3e-3


def test_a_models_own_inputs_may_reach_attention():
    ours, eager = pair("llama", CPU)
    inputs = batch("left")
    inputs |= dict.fromkeys(["token_type_ids", "special_tokens_mask"], inputs["attention_mask"])
    assert_agree((ours, eager), inputs, CPU)


@pytest.mark.parametrize("kind", ["mistral", "gemma2", "gpt_oss"])
@pytest.mark.parametrize("head_size", [16, 272])
def test_layers_that_no_kernel_takes_run_in_pytorch(kind, head_size, device):
    """Those with heads past 256, and those in fp32 on a GPU."""
    ours, eager = (
        tiny(kind, device, "quantkernels", head_dim=head_size),
        tiny(kind, head_dim=head_size),
    )
    inputs = batch("left")
    assert relative_error(logits(ours, inputs), logits(eager, inputs)) < 1e-4
    got, want = (torch.stack(generate(model, inputs).logits) for model in (ours, eager))
    assert relative_error(got, want.double()) < 1e-4


def test_what_cannot_be_honoured_is_refused():
    model, inputs = tiny("gpt2", attention="quantkernels"), batch(None)
    q, k, v = torch.randn(3, 2, 4, 9, 16)
    for cause, call in {
        "output_attentions is set": lambda: model(**inputs, output_attentions=True),
        "passes block_indices": lambda: attend(q, k, v, block_indices=torch.zeros(1)),
        "passes key_gate": lambda: attend(q, k, v, key_gate=torch.zeros(1)),
        r"indices has shape \[2, 4, 9, 3\]": lambda: attend(q, k, v, indices=q[..., :3].int()),
        r"sinks have shape \[2, 4, 9, 1\]": lambda: attend(q, k, v, sinks=q[..., :1]),
        "4 causal queries lie among 9 keys": lambda: attend(q[:, :, :4], k, v),
        "the mask is a list": lambda: attend(q, k, v, mask=[]),
    }.items():
        with pytest.raises(NotImplementedError, match=cause):
            call()
    with pytest.raises(ValueError, match=r"the mask is torch.int64 of shape \[2, 9\]"):
        attend(q, k, v, mask=torch.ones(2, 9, dtype=torch.int64))
