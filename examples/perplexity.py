"""Prints how far each unrotated 8-bit recipe moves a language model: KL and perplexity.

Beside them is the KL of the same linear layers simulated in plain PyTorch. The exit status is 1 if
the library's exceeds that by more than a quarter, or with int8 attention by a further 0.01.
"""

import argparse
import copy
import math
import sys
from collections.abc import Sequence
from itertools import product
from typing import Any, NamedTuple

import torch
from quantkernels.huggingface import quantize_model
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedModel

from examples import options
from examples.simulation import BLOCKS, LARGEST, simulate

MODELS = ["EleutherAI/pythia-160m", "HuggingFaceTB/SmolLM2-135M"]
# A sum's last bit can flip a later 8-bit rounding, so two correct implementations drift apart.
DRIFT = 1.25
ATTENTION_KL = 0.01


class Score(NamedTuple):
    kl: float
    perplexity: float


def make_parser(name: str, description: str | None) -> argparse.ArgumentParser:
    parser = options.new_parser(name, description)
    add = parser.add_argument
    add("--model", nargs="+", default=MODELS, help="names on the hub, or folders")
    options.add_text(parser)
    add("--tokens", type=options.count, default=2048, help="how many of the text's to read")
    add("--context", type=options.count, default=1024, help="tokens in each piece of the text")
    return parser


@torch.inference_mode()
def predict(model: PreTrainedModel, piece: Tensor) -> Tensor:
    """The log-probabilities for every token of a piece but the first."""
    logits: Tensor = model(piece[None], use_cache=True).logits
    return logits[0, :-1].log_softmax(-1)


def score(model: PreTrainedModel, pieces: Sequence[Tensor], original: Sequence[Tensor]) -> Score:
    """The KL is from the `original` predictions, in nats per token."""
    kl = loss = 0.0
    for piece, want in zip(pieces, original, strict=True):
        got = predict(model, piece)
        kl += (want.exp() * (want - got)).sum().item()
        loss -= got.gather(1, piece[1:, None]).sum().item()
    tokens = sum(map(len, original))
    return Score(kl / tokens, math.exp(loss / tokens))


def compare(
    model: PreTrainedModel, pieces: Sequence[Tensor], recipes: Sequence[tuple[str, str]]
) -> bool:
    """Prints the table, and says whether every recipe is as close as its simulation."""
    original = [predict(model, piece) for piece in pieces]
    unquantised = score(model, pieces, original).perplexity
    print(f"{sum(map(len, original)):,} tokens; unquantised perplexity {unquantised:.3f}\n")
    print("| Linear layers | Attention | KL | Perplexity | Simulated KL |\n|---|---|--:|--:|--:|")
    agrees = True
    for dtype, scales in recipes:
        simulated = copy.deepcopy(model)
        simulate(simulated, dtype, scales)
        theirs = score(simulated, pieces, original).kl
        for attention in (False, True) if scales == "row" else (False,):
            quantized = copy.deepcopy(model)
            quantize_model(quantized, dtype, scale_mode=scales, hadamard=False, attention=attention)
            ours = score(quantized, pieces, original)
            print(
                f"| {dtype} {scales} | {'int8' if attention else 'fp32'} | {ours.kl:.4f} "
                f"| {ours.perplexity / unquantised - 1:+.1%} | {theirs:.4f} |",
                flush=True,
            )
            agrees &= ours.kl <= DRIFT * theirs + ATTENTION_KL * attention
    print()
    return agrees


def load(
    parser: argparse.ArgumentParser,
    given: argparse.Namespace,
    name: str,
    loader: Any = AutoModelForCausalLM,  # noqa: ANN401
) -> tuple[PreTrainedModel, list[Tensor]]:
    """A model, and the text in pieces of its tokens."""
    try:
        tokenizer = AutoTokenizer.from_pretrained(name)
        # In fp32, so that the only roundings that matter are the recipe's.
        model = loader.from_pretrained(name, dtype=torch.float32)
    except (OSError, ValueError) as error:
        parser.error(f'--model is "{name}", which does not load: {error}')
    longest = getattr(model.config, "max_position_embeddings", given.context)
    if not 2 <= given.context <= longest:
        parser.error(f"--context is {given.context}; use 2 to {longest}, this model's longest")
    ids = tokenizer(given.text, verbose=False).input_ids[: given.tokens]
    if len(ids) < 2:
        parser.error(f"--text has {len(ids)} tokens within --tokens; give it at least 2")
    pieces = torch.tensor(ids, device=given.device).split(given.context)
    return model.to(given.device), [piece for piece in pieces if len(piece) > 1]


def main(arguments: Sequence[str] | None = None) -> int:
    parser = make_parser("perplexity", __doc__)
    add = parser.add_argument
    add("--dtype", type=str.lower, nargs="+", choices=LARGEST, default=list(LARGEST), help="types")
    add("--scales", type=str.lower, nargs="+", choices=BLOCKS, default=list(BLOCKS), help="modes")
    given = parser.parse_args(arguments)
    agrees = True
    for name in given.model:
        model, pieces = load(parser, given, name)
        print(name, end=": ")
        agrees &= compare(model, pieces, list(product(given.dtype, given.scales)))
    if not agrees:
        print("FAILED: a recipe's KL is too far above its simulation's", file=sys.stderr)
    return 0 if agrees else 1


if __name__ == "__main__":
    sys.exit(main())
