"""One step of a decoder layer: its sizes, random tensors, and result in float64."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.model import Measure, normal
from benchmarks.reference.sampling import spread_runs, worst_run
from benchmarks.timing import Tensors

EPS = 1e-5
ROTARY_BASE = 500_000


@dataclass(frozen=True)
class Sizes:
    """Llama 3 8B's by default."""

    width: int = 4096
    heads: int = 32
    kv_heads: int = 8
    head_size: int = 128
    mlp_width: int = 14336

    def split_heads(self, qkv: Tensor) -> Tensors:
        """Views of q, k and v, as [..., heads, head size]."""
        heads = qkv.unflatten(-1, (-1, self.head_size))
        return tuple(heads.split([self.heads, self.kv_heads, self.kv_heads], -2))


@dataclass(frozen=True)
class Step:
    """Each sequence has `length` tokens, of which a prefill adds all and a decode the last."""

    sequences: int
    length: int
    is_prefill: bool

    @property
    def queries(self) -> int:
        return self.length if self.is_prefill else 1

    def __str__(self) -> str:
        return f"{'Prefill' if self.is_prefill else 'Decode'}, {self.sequences} x {self.length}"


class Problem:
    """The layer as an engine calls it, with each residual addition left to the next norm.

    Its inputs are the last layer's MLP output and the residual stream, as [tokens, width]. Its
    outputs are those two for the next layer, and then the attention branch alone, whose errors the
    far larger stream would hide.
    """

    def __init__(self, sizes: Sizes, step: Step, device: torch.device) -> None:
        self.sizes, self.step = sizes, step
        seeds = iter(range(100))

        def draw(*shape: int) -> Tensor:
            return normal(*shape, device=device, seed=next(seeds))

        def weight(rows: int, columns: int) -> Tensor:
            return draw(rows, columns) / math.sqrt(columns)

        self.attention_norm, self.mlp_norm = 1 + draw(2, sizes.width) / 8
        self.qkv = weight((sizes.heads + 2 * sizes.kv_heads) * sizes.head_size, sizes.width)
        self.out = weight(sizes.width, sizes.heads * sizes.head_size)
        self.gate_up = weight(2 * sizes.mlp_width, sizes.width)
        self.down = weight(sizes.width, sizes.mlp_width)
        self.inputs = tuple(draw(step.sequences * step.queries, sizes.width) for _ in range(2))

        first = step.length - step.queries
        self.positions = torch.arange(first, step.length, device=device).repeat(step.sequences)
        rates = ROTARY_BASE ** -(torch.arange(0, sizes.head_size, 2).double() / sizes.head_size)
        angles = torch.arange(step.length)[:, None] * rates
        self.cos, self.sin = (x.float().to(device) for x in (angles.cos(), angles.sin()))

        # NaN in the new tokens' slots exposes a layer that does not write them.
        self.keys, self.values = (
            draw(step.sequences, step.length, sizes.kv_heads, sizes.head_size) for _ in range(2)
        )
        self.keys[:, first:] = self.values[:, first:] = math.nan

    def rotated(self, x: Tensor) -> Tensor:
        """Applies RoPE to [tokens, heads, head size]."""
        cos, sin = self.cos[self.positions, None], self.sin[self.positions, None]
        low, high = x.chunk(2, -1)
        return torch.cat([low * cos - high * sin, high * cos + low * sin], -1).to(x.dtype)


def measure_against(problem: Problem) -> Measure:
    """The worst relative L2 error of any output, on sampled blocks of rows."""
    sizes, step = problem.sizes, problem.step

    def normed(x: Tensor, weight: Tensor) -> Tensor:
        return functional.rms_norm(x, [sizes.width], weight.double(), EPS)

    stream = problem.inputs[0].double() + problem.inputs[1].double()
    q, k, v = sizes.split_heads(normed(stream, problem.attention_norm) @ problem.qkv.double().T)
    q, k = problem.rotated(q), problem.rotated(k)

    def attend(token: int) -> Tensor:
        first = token - token % step.queries
        keys, values = (
            torch.cat(
                [old[token // step.queries, : -step.queries].double(), new[first : token + 1]]
            )
            for old, new in ((problem.keys, k), (problem.values, v))
        )
        groups = q[token].view(sizes.kv_heads, -1, sizes.head_size)
        weights: Tensor = (groups @ keys.permute(1, 2, 0) / math.sqrt(sizes.head_size)).softmax(-1)
        return (weights @ values.transpose(0, 1)).flatten()

    def outputs_of(rows: slice) -> Tensors:
        heads = torch.stack([attend(token) for token in range(rows.start, rows.stop)])
        attended = heads @ problem.out.double().T
        total = stream[rows] + attended
        gate, up = (normed(total, problem.mlp_norm) @ problem.gate_up.double().T).chunk(2, -1)
        return (functional.silu(gate) * up) @ problem.down.double().T, total, attended

    runs = [rows for _, rows in spread_runs([0, len(stream)])]
    measures = [
        worst_run(stream.shape, list(zip(runs, wanted, strict=True)))
        for wanted in zip(*map(outputs_of, runs), strict=True)
    ]
    return lambda outputs: max(of((out,)) for of, out in zip(measures, outputs, strict=True))
