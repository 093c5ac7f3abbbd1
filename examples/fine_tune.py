"""Fine-tunes a language model on a text in FP8, and as a LoRA on int8 weights, which needs PEFT.

Each has an unquantised twin with the same start and batches. The exit status is 1 if their losses
on the text's last fifth, which no run trains on, differ by more than 1%.
"""

import copy
import statistics
import sys
from collections.abc import Sequence

import peft
import quantkernels as qk
import torch
from quantkernels.huggingface import add_lora, quantize_model
from torch import Tensor
from torch.nn import Module

from examples import options, perplexity

WHOLE_RATE, LORA_RATE = 1e-5, 1e-4
TOLERANCE = 0.01


def prepare(model: Module, is_lora: bool, is_quantized: bool) -> Module:
    model = copy.deepcopy(model)
    torch.manual_seed(0)
    if not is_lora:
        if is_quantized:
            qk.nn.convert_to_fp8(model)
        return model
    if is_quantized:
        quantize_model(model, "int8")
    adapted: Module = add_lora(model, peft.LoraConfig(r=8, target_modules="all-linear"))
    return adapted


def train(model: Module, batches: Tensor, rate: float) -> None:
    weights = [each for each in model.train().parameters() if each.requires_grad]
    optimizer = torch.optim.AdamW(weights, rate, fused=True)
    for batch in batches:
        model(input_ids=batch, labels=batch).loss.backward()
        optimizer.step()
        optimizer.zero_grad()


@torch.no_grad()
def loss_on(model: Module, pieces: Sequence[Tensor]) -> float:
    losses = [model.eval()(input_ids=ids[None], labels=ids[None]).loss.item() for ids in pieces]
    return statistics.fmean(losses, [len(ids) - 1 for ids in pieces])


def compare(model: Module, pieces: Sequence[Tensor], steps: int) -> bool:
    """Prints the table, and says whether each run is close to its twin."""
    split = len(pieces) * 4 // 5
    held_out, windows = pieces[split:], torch.cat([*pieces[:split]]).unfold(0, len(pieces[0]), 1)
    torch.manual_seed(0)
    batches = windows[torch.randint(len(windows), (steps, 1))]
    print(f"held-out loss {loss_on(model, held_out):.4f} before training\n")
    print("| Run | Unquantised | Quantised | Difference |\n|---|--:|--:|--:|")
    tracks = True
    for name, is_lora in ("All weights, in FP8", False), ("LoRA, on int8", True):
        losses = []
        for is_quantized in False, True:
            tuned = prepare(model, is_lora, is_quantized)
            train(tuned, batches, LORA_RATE if is_lora else WHOLE_RATE)
            losses.append(loss_on(tuned, held_out))
        difference = losses[1] / losses[0] - 1
        print(f"| {name} | {losses[0]:.4f} | {losses[1]:.4f} | {difference:+.2%} |", flush=True)
        tracks &= abs(difference) <= TOLERANCE
    return tracks


def main(arguments: Sequence[str] | None = None) -> int:
    parser = perplexity.make_parser("fine_tune", __doc__)
    parser.add_argument("--steps", type=options.count, default=200, help="of one piece each")
    parser.set_defaults(model=["HuggingFaceTB/SmolLM2-135M"], tokens=16384, context=128)
    given = parser.parse_args(arguments)
    tracks = True
    for name in given.model:
        model, pieces = perplexity.load(parser, given, name)
        if len(pieces) < 2:
            parser.error("--text gives one piece; give more of it, or a smaller --context")
        print(name, end=": ")
        model.set_attn_implementation("quantkernels")
        tracks &= compare(model, pieces, given.steps)
    if not tracks:
        print(f"FAILED: the losses differ by more than {TOLERANCE:.0%}", file=sys.stderr)
    return 0 if tracks else 1


if __name__ == "__main__":
    sys.exit(main())
