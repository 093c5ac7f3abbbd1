"""Prints each recipe of `quantize_model` with its KL from the fp32 model, and its memory."""

import argparse
import copy
from collections.abc import Callable, Sequence
from typing import Any

import torch
from quantkernels.huggingface import quantize_model
from torch import Tensor
from transformers import AutoModelForMaskedLM, AutoTokenizer, PreTrainedModel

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
# About the 15% of tokens that BERT was trained to fill in.
MASKED = slice(3, -1, 7)

# A model in fp32, and the KL of another from it.
Judged = tuple[PreTrainedModel, Callable[[PreTrainedModel], float]]


def load_decoder(parser: argparse.ArgumentParser, given: argparse.Namespace, name: str) -> Judged:
    model, pieces = perplexity.load(parser, given, name)
    original = [perplexity.predict(model, piece) for piece in pieces]
    return model, lambda other: perplexity.score(other, pieces, original).kl


def load_encoder(parser: argparse.ArgumentParser, given: argparse.Namespace, name: str) -> Judged:
    model, pieces = perplexity.load(parser, given, name, AutoModelForMaskedLM)
    tokenizer = AutoTokenizer.from_pretrained(name)
    if None in (marks := (tokenizer.cls_token_id, tokenizer.mask_token_id, tokenizer.sep_token_id)):
        parser.error(f'--model is "{name}", whose tokenizer lacks a CLS, mask or SEP token')
    if not len(pieces[0][MASKED]):
        parser.error("no token would be masked; give --text, --tokens and --context at least 5")
    for piece in pieces:
        piece[0], piece[MASKED], piece[-1] = marks

    @torch.inference_mode()
    def predict(other: PreTrainedModel) -> Tensor:
        return torch.cat([other(piece[None]).logits[0, MASKED] for piece in pieces]).log_softmax(-1)

    want = predict(model)
    return model, lambda other: (want.exp() * (want - predict(other))).sum(1).mean().item()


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
    parser.add_argument("--encoder", action="store_true", help="judge them on masked tokens")
    given = parser.parse_args(arguments)
    for name in given.model:
        model, kl_of = (load_encoder if given.encoder else load_decoder)(parser, given, name)
        print(f"{name}: {megabytes_in_bf16(copy.deepcopy(model)):.1f} MB in bf16\n")
        print("| Recipe | KL | MB |\n|---|--:|--:|")
        for recipe in RECIPES:
            if given.encoder and "kv_cache" in recipe:
                continue
            ours = quantized(model, recipe)
            kl = kl_of(ours)
            words = ", ".join(f"{key}={value}" for key, value in recipe.items())
            print(f"| {words} | {kl:.4f} | {megabytes_in_bf16(ours):.2f} |", flush=True)
        print()


if __name__ == "__main__":
    main()
