"""Runs a language model with FP8 linear layers, norms and attention, and prints its perplexity.

Beside it are the unquantised model's, and that of the same recipe simulated in plain PyTorch. The
exit status is 1 if the library and the simulation differ by more than 1%.
"""

import argparse
import copy
import math
import sys
from collections.abc import Sequence

import torch
from quantkernels.huggingface import quantize_model
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedModel

from examples import options
from examples.simulation import BLOCKS, simulate

TOLERANCE = 0.01


def make_parser() -> argparse.ArgumentParser:
    parser = options.new_parser("perplexity", __doc__)
    add = parser.add_argument
    add("--model", default="HuggingFaceTB/SmolLM2-135M", help="a name on the hub, or a folder")
    options.add_text(parser)
    add("--context", type=options.count, default=1024, help="tokens in each piece of the text")
    add("--scales", type=str.lower, nargs="+", choices=BLOCKS, default=list(BLOCKS), help="modes")
    return parser


@torch.inference_mode()
def perplexity(model: PreTrainedModel, pieces: Sequence[Tensor]) -> float:
    """Each piece is read afresh, and every token of it but the first is predicted."""
    losses = [
        torch.nn.functional.cross_entropy(
            model(piece[None], use_cache=False).logits[0, :-1], piece[1:], reduction="none"
        )
        for piece in pieces
    ]
    return math.exp(torch.cat(losses).double().mean())


def compare(model: PreTrainedModel, pieces: Sequence[Tensor], modes: Sequence[str]) -> bool:
    """Prints the table, and says whether every mode agrees with its simulation."""
    original = perplexity(model, pieces)
    print(f"{sum(len(piece) - 1 for piece in pieces):,} tokens; unquantised: {original:.3f}\n")
    print("| Scales | quantkernels | Against unquantised | Simulated | Against simulated |")
    print("|---|--:|--:|--:|--:|")
    agrees = True
    for scales in modes:
        quantized = copy.deepcopy(model)
        quantize_model(quantized, "e4m3", scale_mode=scales)
        ours = perplexity(quantized, pieces)

        simulated = copy.deepcopy(model)
        simulate(simulated, scales)
        theirs = perplexity(simulated, pieces)

        loss, gap = ours / original - 1, ours / theirs - 1
        print(f"| {scales} | {ours:.3f} | {loss:+.2%} | {theirs:.3f} | {gap:+.2%} |", flush=True)
        agrees &= abs(gap) <= TOLERANCE
    return agrees


def main(arguments: Sequence[str] | None = None) -> int:
    parser = make_parser()
    given = parser.parse_args(arguments)
    try:
        tokenizer = AutoTokenizer.from_pretrained(given.model)
        # In fp32, so that the only roundings that matter are the recipe's.
        model = AutoModelForCausalLM.from_pretrained(given.model, dtype=torch.float32)
    except (OSError, ValueError) as error:
        parser.error(f'--model is "{given.model}", which does not load: {error}')
    longest = getattr(model.config, "max_position_embeddings", given.context)
    if not 2 <= given.context <= longest:
        parser.error(f"--context is {given.context}; use 2 to {longest}, this model's longest")
    tokens = torch.tensor(tokenizer(given.text, verbose=False).input_ids, device=given.device)
    if len(tokens) < 2:
        parser.error(f"--text has {len(tokens)} tokens; give it at least 2")

    pieces = [piece for piece in tokens.split(given.context) if len(piece) > 1]
    if compare(model.to(given.device), pieces, given.scales):
        return 0
    print(f"FAILED: a mode is more than {TOLERANCE:.0%} from its simulation", file=sys.stderr)
    return 1


if __name__ == "__main__":
    sys.exit(main())
