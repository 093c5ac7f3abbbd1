"""Prints each recipe of `quantize_model` with its KL from the fp32 model, and its memory."""

import copy
from collections.abc import Sequence
from typing import Any

from quantkernels.huggingface import quantize_model
from transformers import PreTrainedModel

from examples import perplexity

RECIPES: list[dict[str, Any]] = [
    {"dtype": "int8"},
    {"dtype": "int8", "kv_cache": "int8"},
    {"dtype": "int8", "kv_cache": "int8", "attention": True},
    {"dtype": "int8", "weight_only": True},
    {"dtype": "e4m3"},
    {"dtype": "e4m3", "weight_only": True},
    {"dtype": "mxfp8"},
    {"dtype": "int4"},
    {"dtype": "int4", "group_size": 128},
    {"dtype": "int4", "activations": "int8"},
    {"dtype": "nvfp4"},
    {"dtype": "mxfp4"},
]


def quantized(model: PreTrainedModel, recipe: dict[str, Any]) -> PreTrainedModel:
    model = copy.deepcopy(model)
    quantize_model(model, **recipe)
    return model


def megabytes_in_bf16(model: PreTrainedModel) -> float:
    """With bf16 for what is not quantised. The model is converted."""
    model.bfloat16()
    return float(sum(tensor.nbytes for tensor in (*model.parameters(), *model.buffers())) / 1e6)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = perplexity.make_parser("recipes", __doc__)
    given = parser.parse_args(arguments)
    for name in given.model:
        model, pieces = perplexity.load(parser, given, name)
        original = [perplexity.predict(model, piece) for piece in pieces]
        print(f"{name}: {megabytes_in_bf16(copy.deepcopy(model)):.1f} MB in bf16\n")
        print("| Recipe | KL | MB |\n|---|--:|--:|")
        for recipe in RECIPES:
            ours = quantized(model, recipe)
            kl = perplexity.score(ours, pieces, original).kl
            words = ", ".join(f"{key}={value}" for key, value in recipe.items())
            print(f"| {words} | {kl:.4f} | {megabytes_in_bf16(ours):.2f} |", flush=True)
        print()


if __name__ == "__main__":
    main()
