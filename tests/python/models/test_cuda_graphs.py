"""A quantised model's decoding step is captured in a CUDA graph, and replayed on new tokens."""

import pytest
import torch
from tiny_models import batch, quantized, tiny, transformers

RECIPES = {
    "e4m3": {"dtype": "e4m3"},
    "int8 with its cache": {"dtype": "int8", "kv_cache": "int8"},
    "int4": {"dtype": "int4"},
}


@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize("kind", ["llama", "qwen3_moe"])
@torch.no_grad()
def test_replays_give_the_bits_of_eager_steps(gpu, kind, recipe):
    model = quantized(tiny(kind, gpu, "sdpa").bfloat16(), **RECIPES[recipe])
    ids = batch(None)["input_ids"].to(gpu)
    caches = [transformers.StaticCache(model.config, max_cache_len=16) for _ in range(2)]
    for cache in caches:
        model(ids[:, :8], past_key_values=cache)
        model(ids[:, 8:9], past_key_values=cache)

    token, graph = ids[:, 9:10].clone(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        replayed = model(token, past_key_values=caches[0]).logits
    for column in ids[:, 9:].split(1, 1):
        token.copy_(column)
        graph.replay()
        assert torch.equal(replayed, model(column, past_key_values=caches[1]).logits)
