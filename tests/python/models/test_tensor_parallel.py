"""shard_model on two CPU ranks, against one process."""

import copy
import os

import pytest
import torch
from tiny_models import batch, huggingface, layer_bytes, logits, quantized, tiny
from torch import distributed as dist
from torch_reference import assert_identical, relative_error

RANKS = 2
WIDE = {"hidden_size": 256, "head_dim": 64, "intermediate_size": 256}
# With weights alone quantised, sharding only changes the order of sums.
SAME_ARITHMETIC = {
    "int4": ("qwen2", {"dtype": "int4"}, {}),
    "a cut group": ("llama", {"dtype": "int4", "group_size": 128}, {"intermediate_size": 192}),
    "a group per row": ("qwen3", {"dtype": "int4", "group_size": 0}, {}),
    "biases": ("llama", {"dtype": "nvfp4"}, {"attention_bias": True, "mlp_bias": True}),
    "per tensor": ("gemma2", {"scale_mode": "tensor", "weight_only": True}, {}),
    "gathered": ("phi3", {"dtype": "mxfp4"}, {}),
    "skipped": ("qwen2", {"dtype": "int4", "skip": ["layers.0"]}, {}),
    "experts": ("mixtral", {"dtype": "nvfp4"}, {}),
    "experts with biases": ("gpt_oss", {"dtype": "mxfp4"}, {"num_local_experts": 32}),
    "sinks": ("granite_swa", {"dtype": "mxfp4"}, {"num_key_value_heads": 2}),
}
FINER_SCALES = {
    "rotated": ("llama", {"dtype": "int8"}, {}),
    "a cut block": ("llama", {"scale_mode": "block"}, {"intermediate_size": 192}),
    "FP8 experts": ("qwen3_moe", {"scale_mode": "block"}, {}),
    "fused QKV": ("gpt_neox", {"dtype": "int8", "kv_cache": "int8"}, {}),
    "int8 cache": ("llama", {"dtype": "int8", "kv_cache": "int8", "attention": True}, {}),
}
CASES = SAME_ARITHMETIC | FINER_SCALES
REFUSED = {
    "cannot share 1 KV heads": ("llama", {}, {"num_key_value_heads": 1}),
    "cannot share 3 experts": ("mixtral", {}, {"num_local_experts": 3}),
    "cut its rotations of 128": ("llama", {"dtype": "int8"}, {"intermediate_size": 384}),
    "cut its scale blocks of 32": ("llama", {"dtype": "mxfp4"}, {"intermediate_size": 96}),
}


def make(kind, options, changes):
    """The plain model, the quantised one, and inputs; the same in every process."""
    torch.manual_seed(0)
    plain = tiny(kind, **WIDE | changes)
    for parameter in plain.parameters():
        parameter.data *= 0.5 if parameter.dim() > 1 else 1
    return plain, quantized(plain, **options), batch("left")


def generate(model, inputs):
    # Chunked prefill allocates a static cache before it has seen any keys.
    early = {"cache_implementation": "static", "prefill_chunk_size": 8}
    options = early if model.config.model_type in ("qwen3", "phi3") else {}
    return model.generate(**inputs, max_new_tokens=4, do_sample=False, **options)


def failure(action, *arguments):
    try:
        action(*arguments)
    except (ValueError, NotImplementedError) as error:
        return str(error)
    return ""


def run_rank(rank, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    store = dist.FileStore(str(folder / "store"), RANKS)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=RANKS)
    results, group = {}, dist.new_group(list(range(RANKS)))
    for name, case in CASES.items():
        _, model, inputs = make(*case)
        huggingface.shard_model(model, group)
        model = copy.deepcopy(model)
        results[name] = logits(model, inputs), generate(model, inputs), layer_bytes(model)
    results["afterwards"] = (
        failure(huggingface.shard_model, model),
        failure(model.save_pretrained, folder / "saved"),
        failure(model(**inputs).logits.sum().backward),
        failure(huggingface.add_lora, model, "a folder"),
    )
    for cause, case in REFUSED.items():
        _, model, inputs = make(*case)
        results[cause] = failure(huggingface.shard_model, model), logits(model, inputs)
    torch.save(results, folder / f"{rank}.pt")
    dist.destroy_process_group()


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    torch.multiprocessing.spawn(run_rank, (folder,), RANKS)
    return [torch.load(folder / f"{rank}.pt") for rank in range(RANKS)]


@pytest.mark.parametrize("name", CASES)
def test_the_ranks_agree_and_hold_half_of_the_layers(ranks, name):
    assert_identical(ranks[0][name][:2], ranks[1][name][:2])
    assert ranks[0][name][2] < 0.53 * layer_bytes(make(*CASES[name])[1])


@pytest.mark.parametrize("name", SAME_ARITHMETIC)
def test_weight_only_models_match_one_process(ranks, name):
    _, model, inputs = make(*CASES[name])
    assert relative_error(ranks[0][name][0], logits(model, inputs)) < 3e-3
    assert torch.equal(ranks[0][name][1], generate(model, inputs))


@pytest.mark.parametrize("name", FINER_SCALES)
def test_quantised_activations_lose_no_more_than_in_one_process(ranks, name):
    plain, model, inputs = make(*CASES[name])
    want = logits(plain, inputs)
    alone = relative_error(logits(model, inputs), want)
    assert relative_error(ranks[0][name][0], want) < 1.1 * alone < 0.2


@pytest.mark.parametrize("cause", REFUSED)
def test_a_refused_model_is_left_whole(ranks, cause):
    _, model, inputs = make(*REFUSED[cause])
    message, got = ranks[1][cause]
    assert cause in message
    assert relative_error(got, logits(model, inputs)) < 1e-5


def test_a_shard_is_not_sharded_saved_or_trained(ranks):
    again, saved, trained, adapted = ranks[0]["afterwards"]
    assert "sharded already" in again and "one rank's shard" in saved
    assert "a sharded model has no backward" in trained and "model is sharded" in adapted


def test_transformers_own_sharding_is_refused_with_the_remedy(tmp_path):
    quantized(tiny("llama")).save_pretrained(tmp_path)
    with pytest.raises(NotImplementedError, match=r"tp_plan cannot shard.*shard_model"):
        huggingface.from_pretrained(tmp_path, tp_plan="auto")
