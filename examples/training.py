"""Trains a small transformer on a text's bytes twice, in bf16 and in FP8, and prints both losses.

The runs start from the same weights and see the same batches. The exit status is 1 if their losses,
averaged over any tenth of the steps, differ by more than 2%.
"""

import copy
import statistics
import sys
from collections.abc import Sequence

import quantkernels as qk
import torch
from torch import Tensor, nn
from torch.nn import functional

from examples import options

WIDTH, HEADS, LAYERS = 64, 4, 2
BATCH, CONTEXT = 8, 64
LEARNING_RATE = 3e-3
SCALINGS = ("tensor", "row", "block", "delayed")
REPORTS = 10
TOLERANCE = 0.02


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attention_norm, self.mlp_norm = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH, bias=False)
        self.out = nn.Linear(WIDTH, WIDTH, bias=False)
        self.up = nn.Linear(WIDTH, 4 * WIDTH, bias=False)
        self.down = nn.Linear(4 * WIDTH, WIDTH, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        heads = self.qkv(self.attention_norm(x)).unflatten(-1, (3, HEADS, -1))
        q, k, v = heads.unbind(2)
        x = x + self.out(qk.attention(q, k, v, causal=True).flatten(2))
        return torch.add(x, self.down(functional.gelu(self.up(self.mlp_norm(x)))))


class Transformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens = nn.Embedding(256, WIDTH)
        self.positions = nn.Parameter(torch.randn(CONTEXT, WIDTH))
        self.blocks = nn.Sequential(*(Block() for _ in range(LAYERS)), nn.LayerNorm(WIDTH))
        self.head = nn.Linear(WIDTH, 256)

    def forward(self, batch: Tensor) -> Tensor:
        """The loss of predicting each next byte."""
        with torch.autocast(batch.device.type, torch.bfloat16):
            logits = self.head(self.blocks(self.tokens(batch[:, :-1]) + self.positions))
        return functional.cross_entropy(logits.float().flatten(0, 1), batch[:, 1:].flatten())


def move_to_fp8(blocks: nn.Module, scaling: str) -> None:
    """Swaps in FP8 linear layers and the library's norms, which keep the parameters."""
    qk.nn.convert_to_fp8(blocks, scaling=scaling)
    for name, norm in list(blocks.named_modules()):
        if isinstance(norm, nn.LayerNorm):
            blocks.set_submodule(name, qk.nn.LayerNorm(norm.weight, norm.bias, norm.eps))


def train(model: Transformer, batches: Tensor) -> list[float]:
    optimizer = torch.optim.AdamW(model.parameters(), LEARNING_RATE)
    losses = []
    for batch in batches:
        optimizer.zero_grad()
        loss = model(batch)
        loss.backward()
        optimizer.step()
        qk.nn.update_fp8_scales(model)
        losses.append(loss.item())
    return losses


def loss_curves(
    text: bytes, steps: int, scaling: str, device: torch.device
) -> tuple[list[float], list[float]]:
    """In bf16 and in FP8."""
    torch.manual_seed(0)
    windows = torch.tensor(list(text)).unfold(0, CONTEXT + 1, 1)
    batches = windows[torch.randint(len(windows), (steps, BATCH))].to(device)
    model = Transformer().to(device)
    in_bf16 = train(copy.deepcopy(model), batches)
    move_to_fp8(model.blocks, scaling)
    return in_bf16, train(model, batches)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = options.new_parser("training", __doc__)
    options.add_text(parser)
    parser.add_argument("--steps", type=options.count, default=300, help="of each run")
    parser.add_argument("--scaling", type=str.lower, choices=SCALINGS, default="row", help="of FP8")
    given = parser.parse_args(arguments)
    if len(text := given.text.encode()) <= CONTEXT:
        parser.error(f"--text has {len(text)} bytes; give it more than {CONTEXT}")

    curves = loss_curves(text, given.steps, given.scaling, given.device)
    print("| Steps | bf16 | FP8 | Difference |\n|---|--:|--:|--:|")
    tracks, span = True, -(-given.steps // REPORTS)
    for first in range(0, given.steps, span):
        bf16, fp8 = (statistics.fmean(curve[first : first + span]) for curve in curves)
        last = min(first + span, given.steps)
        print(f"| {first + 1} to {last} | {bf16:.4f} | {fp8:.4f} | {fp8 / bf16 - 1:+.2%} |")
        tracks &= abs(fp8 / bf16 - 1) <= TOLERANCE
    if not tracks:
        print(f"FAILED: the losses differ by more than {TOLERANCE:.0%}", file=sys.stderr)
    return 0 if tracks else 1


if __name__ == "__main__":
    sys.exit(main())
