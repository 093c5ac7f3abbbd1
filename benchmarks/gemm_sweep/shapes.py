"""The linear layers of published models, and a seeded sweep over them."""

from collections.abc import Iterator
from typing import NamedTuple

from benchmarks.default_choice import Draw
from benchmarks.operations.gemm import Shape

MOST_ROWS = 16384
# A larger problem would only repeat a smaller one's steady state.
MOST_FLOPS = 4e12
RANKS = (1, 2, 4, 8)
# cuBLASLt's FP8 needs this of N and K.
MULTIPLE = 16


class Model(NamedTuple):
    """Tensor parallelism divides the N of the layers in `by_n`, and the K of those in `by_k`."""

    by_n: list[tuple[int, int]]
    by_k: list[tuple[int, int]]

    def layers(self) -> list[tuple[int, int]]:
        """N and K of each layer and shard."""
        shards = [(n // ranks, k) for n, k in self.by_n for ranks in RANKS]
        shards += [(n, k // ranks) for n, k in self.by_k for ranks in RANKS]
        return [(n, k) for n, k in shards if n % MULTIPLE == k % MULTIPLE == 0]


def gqa(hidden: int, mlp: int, heads: int, kv_heads: int, head_size: int = 128) -> Model:
    """QKV is one layer, and so are gate and up. In an MoE model, `mlp` is one expert's."""
    qkv = (heads + 2 * kv_heads) * head_size
    return Model([(qkv, hidden), (2 * mlp, hidden)], [(hidden, heads * head_size), (hidden, mlp)])


MODELS = {
    "Llama 3 8B": gqa(4096, 14336, 32, 8),
    "Llama 3 70B": gqa(8192, 28672, 64, 8),
    "Qwen 2.5 7B": gqa(3584, 18944, 28, 4),
    "Qwen 3 32B": gqa(5120, 25600, 64, 8),
    "Qwen 3 235B": gqa(4096, 1536, 64, 4),
    # MLA's expansions of Q and KV and its output, the dense MLP, and an expert.
    "DeepSeek V3": Model(
        [(24576, 1536), (32768, 512), (36864, 7168), (4096, 7168)],
        [(7168, 16384), (7168, 18432), (7168, 2048)],
    ),
    "gpt-oss": gqa(2880, 2880, 64, 8, head_size=64),
}


def sweep(count: int, seed: int) -> Iterator[Shape]:
    """M is log-uniform, and each model is as likely as another."""
    draw = Draw(seed)
    for _ in range(count):
        m, model = draw.size(1, MOST_ROWS), draw.choice(list(MODELS.values()))
        fitting = [(n, k) for n, k in model.layers() if 2 * m * n * k <= MOST_FLOPS]
        yield Shape(m, *draw.choice(fitting))
