"""How near the library's own choice of instance comes to the best, on seeded random problems."""

import argparse
import json
import math
import random
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
NEAR_ENOUGH = 1.05
WORST_SHOWN = 5


class Draw(random.Random):
    """Draws problems of the kinds that models have. `shrink` divides the lengths, for a CPU."""

    shrink = 1

    def size(self, low: int, high: int, step: int = 1) -> int:
        """Log-uniform."""
        number = math.exp(self.uniform(math.log(low), math.log(high))) / self.shrink
        return max(round(number / step), 1) * step

    def gemm(self) -> str:
        kinds = ["e4m3 --scale pertensor", "e4m3 --scale rowwise", "e4m3 --scale blockscale"]
        kind = self.choice([*kinds, "int8 --scale rowwise", "bf16"])
        n, k = (self.size(512, 16384, 128) for _ in range(2))
        return f"gemm --m {self.size(1, 8192)} --n {n} --k {k} --type {kind}"

    def heads(self) -> str:
        kv_heads, group = self.choice([2, 4, 8]), self.choice([1, 2, 4, 8])
        kind = self.choice(["e4m3 --scale pertensor", "bf16"])
        size = self.choice([64, 128, 128, 256])
        return f"--heads {kv_heads * group} --kv-heads {kv_heads} --head-size {size} --type {kind}"

    def prefill(self) -> str:
        queries = self.size(128, 8192)
        batch = self.size(1, max(16384 // self.shrink // queries, 1))
        mask = self.choice(["", " --causal"])
        return f"attention --batch {batch} --queries {queries} {self.heads()}{mask}"

    def decode(self) -> str:
        keys = self.size(256, 32768)
        batch = self.size(1, 131072 // self.shrink // keys)
        return f"attention --batch {batch} --queries 1 --keys {keys} --page-size 16 {self.heads()}"

    def rows(self) -> str:
        return f"--shape {self.size(16, 16384)}x{self.size(512, 16384, 128)}"

    def quantize(self) -> str:
        return f"quantize {self.rows()} --block {self.choice(['1x0', '1x128', '128x128'])}"

    def norm(self) -> str:
        fusion = self.choice(["--bias", "--kind rms --residual --sum --out-type e4m3 --block 1x0"])
        return f"norm {self.rows()} --weight {fusion}"


def draw_problems(count: int, seed: int, shrink: int) -> list[str]:
    draw = Draw(seed)
    draw.shrink = shrink
    kinds: list[Callable[[], str]] = [draw.gemm] * 4 + [draw.prefill, draw.decode] * 2
    kinds += [draw.quantize, draw.norm]
    return [kinds[index % len(kinds)]() for index in range(count)]


class Miss(NamedTuple):
    slowdown: float
    problem: str
    chosen: str
    best: str


def summary(tuning_file: Path) -> str:
    misses = sorted(
        (
            Miss(
                entry["default_microseconds"] / entry["microseconds"],
                entry["problem"],
                entry["default_instance"],
                entry["instance"],
            )
            for entry in json.loads(tuning_file.read_text(encoding="utf-8"))["entries"]
        ),
        reverse=True,
    )
    near = sum(miss.slowdown <= NEAR_ENOUGH for miss in misses)
    lines = [f"The default is within {NEAR_ENOUGH - 1:.0%} of the best on {near} of {len(misses)}."]
    lines += [
        f"{miss.slowdown:.2f}x: {miss.problem}\n  chose {miss.chosen}, not {miss.best}"
        for miss in misses[:WORST_SHOWN]
        if miss.chosen != miss.best
    ]
    return "\n".join(lines)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.default_choice", description=__doc__)
    parser.add_argument("--device", default="gpu", help="cpu, gpu or gpu:N")
    parser.add_argument("--count", type=int, default=100, help="how many problems")
    parser.add_argument("--seed", type=int, default=0, help="take a new one after fitting to it")
    parser.add_argument("--build", type=Path, default=ROOT / "build", help="holds bin/qk-profile")
    options = parser.parse_args(arguments)
    profiler = options.build / "bin" / "qk-profile"
    if not profiler.is_file():
        parser.error(f"{profiler} does not exist; build it, or name its folder with --build")
    if options.count < 1:
        parser.error(f"--count is {options.count}; use 1 or more")

    shrink = 8 if options.device.lower() == "cpu" else 1
    times = options.build / "default-choice.json"
    times.unlink(missing_ok=True)
    tuned = subprocess.run(
        [profiler, "tune", "-", "--out", times, "--device", options.device, "--show-all"],
        input="\n".join(draw_problems(options.count, options.seed, shrink)),
        text=True,
        check=False,
    )
    if tuned.returncode == 0:
        print(summary(times))
    return tuned.returncode


if __name__ == "__main__":
    sys.exit(main())
