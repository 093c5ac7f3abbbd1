"""A seeded sweep of serving problems, and those on which peers were recorded."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.default_choice import Draw
from benchmarks.operations.decode import LATENT_KEY_SIZE
from benchmarks.recorded import read_rows
from benchmarks.serving.problem import ALL_TYPES, BF16, FP8, FP8_CACHE, INT8_CACHE, Problem

# A larger problem would only repeat a smaller one's steady state.
MOST_CACHED_ROWS = 2**22
MOST_FLOPS = 2e12


def sweep(count: int, seed: int) -> Iterator[Problem]:
    """Sizes are log-uniform. Each sequence has from a quarter to all of the last one's keys."""
    draw = Draw(seed)
    while count > 0:
        batch, queries, keys = draw.size(1, 256), draw.size(1, 2048), draw.size(256, 131072)
        group = draw.choice([1, 2, 4, 5, 6, 7, 8, 12, 16])
        kv_heads = draw.choice([1, 2, 4, 8] if group > 1 else [8, 16, 32])
        lengths = (*(max(draw.randint(keys // 4, keys), queries) for _ in range(batch - 1)), keys)
        types = ALL_TYPES[count % len(ALL_TYPES)]
        problem = Problem(types, queries, lengths, group * kv_heads, kv_heads)
        fits = sum(lengths) * kv_heads <= MOST_CACHED_ROWS and problem.flops <= MOST_FLOPS
        if queries <= keys and fits:
            count -= 1
            yield problem


def recorded(card: str) -> Iterator[tuple[str, Problem, float]]:
    """Each comparison's name, our problem, and the peer's microseconds."""
    for row in read_rows(Path(__file__).with_name("peers.csv")):
        if row["card"] != card:
            continue
        batch, queries, keys, heads, *kv_heads = map(int, row["shape"].split("x"))
        sizes, time = (queries, (keys,) * batch, heads), float(row["microseconds"])
        if row["operation"] == "MLA":
            for types in BF16, FP8_CACHE, INT8_CACHE:
                name = f"MLA in {types.name} over FlashMLA's bf16"
                yield name, Problem(types, *sizes, 1, LATENT_KEY_SIZE, 64), time
            continue
        for types in [FP8] if row["operation"] == "FP8" else [BF16, FP8_CACHE]:
            name = f"{types.name} over FlashAttention-3's {row['operation']}"
            yield name, Problem(types, *sizes, kv_heads[0]), time
