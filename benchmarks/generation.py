"""Times transformers' generation with each recipe, beside the unquantised model."""

import argparse
import copy
import random
import time
from collections.abc import Sequence
from contextlib import nullcontext
from itertools import pairwise
from typing import Any

import torch
import transformers
from quantkernels import huggingface
from transformers import PreTrainedModel
from transformers.generation import BaseStreamer

# Its weights are random, which changes no time.
LLAMA_3_8B = {
    "vocab_size": 128256,
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
}
RECIPES: dict[str, dict[str, Any]] = {
    "int8": {"dtype": "int8"},
    "int8, with its cache": {"dtype": "int8", "kv_cache": "int8"},
    "int8 weights": {"dtype": "int8", "weight_only": True},
    "e4m3": {"dtype": "e4m3"},
    "int4 weights": {"dtype": "int4"},
}
PAGE_SIZE = 64
ROUNDS = 4

Times = dict[str, float]


def load(name: str | None, dtype: torch.dtype, device: torch.device) -> PreTrainedModel:
    if name is not None:
        return transformers.AutoModelForCausalLM.from_pretrained(name, dtype=dtype).to(device)
    with device:
        config = transformers.LlamaConfig(**LLAMA_3_8B)
        return transformers.AutoModelForCausalLM.from_config(config, dtype=dtype).eval()


class Clock(BaseStreamer):  # type: ignore[misc]
    """`generate` gives it the prompt and then each step's tokens, which it has waited for."""

    def __init__(self) -> None:
        self.times = [time.perf_counter()]

    def put(self, _tokens: torch.Tensor) -> None:
        self.times.append(time.perf_counter())

    def end(self) -> None:
        del self.times[1]


def time_generate(model: PreTrainedModel, options: argparse.Namespace) -> Times:
    generator = torch.Generator().manual_seed(0)
    shape = options.batch, options.prompt
    ids = torch.randint(model.config.vocab_size, shape, generator=generator).to(model.device)
    settings = {"attention_mask": torch.ones_like(ids), "do_sample": False, "eos_token_id": None}
    if options.static:
        settings["cache_implementation"] = "static"
    clock = Clock()
    model.generate(ids, max_new_tokens=1 + options.tokens, streamer=clock, **settings)
    first, *later = (end - start for start, end in pairwise(clock.times))
    return {"first token": first, "each token": min(later)}


def time_requests(model: PreTrainedModel, options: argparse.Namespace) -> Times:
    generator = random.Random(0)
    lengths = [generator.randint(1, options.prompt) for _ in range(options.requests)]
    requests = [generator.choices(range(model.config.vocab_size), k=each) for each in lengths]
    pages = sum((each + options.tokens) // PAGE_SIZE + 1 for each in lengths)
    greedy = transformers.GenerationConfig(max_new_tokens=options.tokens, eos_token_id=-1)
    # Without sharing, a repeat cannot find its prompts in the cache.
    batching = transformers.ContinuousBatchingConfig(
        page_size=PAGE_SIZE, num_blocks=2 * pages, allow_block_sharing=False
    )

    def serve() -> float:
        start = time.perf_counter()
        results = model.generate_batch(requests, greedy, batching, persistent_manager=True)
        made = sum(len(each.generated_tokens) for each in results.values())
        if made != len(requests) * options.tokens:
            raise RuntimeError(f"generate_batch made only {made} tokens")
        return (time.perf_counter() - start) / made

    is_ours = hasattr(model, "hf_quantizer")
    with huggingface.paged_attention(model) if is_ours else nullcontext():
        serve()  # This one also makes the cache.
        each_token = serve()
    model.destroy_cached_continuous_batching_manager()
    return {"each token": each_token}


def count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not 1 or more")
    return int(text)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.generation", description=__doc__)
    add = parser.add_argument
    add("--model", help="a name on the hub, or a folder (default: Llama 3 8B's shape)")
    add("--fp32", action="store_true", help="load the model in fp32, not bf16")
    add("--batch", type=count, default=1)
    add(
        "--prompt", type=count, default=512, help="tokens in each prompt, or in the longest request"
    )
    add("--tokens", type=count, default=32, help="to generate")
    way = parser.add_mutually_exclusive_group().add_argument
    way("--static", action="store_true", help="use a static cache, which a GPU compiles")
    way("--requests", type=count, help="give generate_batch so many prompts of uneven length")
    options = parser.parse_args(arguments)
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    if options.model is None and device.type == "cpu":
        parser.error("Llama 3 8B's shape needs a GPU; name a small --model")

    original = load(options.model, torch.float32 if options.fp32 else torch.bfloat16, device)
    models = {"unquantised": original}
    for name, recipe in RECIPES.items():
        models[name] = copy.deepcopy(original)
        huggingface.quantize_model(models[name], **recipe)
    measure = time_requests if options.requests else time_generate
    # The models take turns, since a shared host's speed drifts.
    rounds = [
        {name: measure(model, options) for name, model in models.items()} for _ in range(ROUNDS)
    ]
    baseline: Times = {}
    for name in models:
        times = {key: min(each[name][key] for each in rounds) for key in rounds[0][name]}
        baseline = baseline or times
        cells = (f"{key} {1e3 * t:.2f} ms ({baseline[key] / t:.2f}x)" for key, t in times.items())
        print(f"{name}: {', '.join(cells)}")


if __name__ == "__main__":
    main()
