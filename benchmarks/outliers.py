"""`python -m benchmarks.outliers` prints what each remedy for outliers does to 8-bit attention."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import quantkernels as qk
import torch
from safetensors.torch import load_file
from torch import Tensor

SAMPLE = Path(__file__).parent.parent / "client_example/data/smollm2_layer15.safetensors"
TOKEN_BLOCK = (1, 128, 1, 0)


@dataclass(frozen=True)
class Recipe:
    dtype: str
    block: tuple[int, ...] | None
    hadamard: bool
    remove_mean: bool

    def __str__(self) -> str:
        types = "e4m3" if self.dtype == "e4m3" else "int8 Q and K, bf16 V"
        remedies = ["rotated"] * self.hadamard + ["mean removed"] * self.remove_mean
        return ", ".join([types, "blocks" if self.block else "per tensor", *remedies])

    def attend(self, q: Tensor, k: Tensor, v: Tensor, causal: bool) -> Tensor:
        q8 = qk.quantize_heads(q, self.dtype, block=self.block, hadamard=self.hadamard)
        if self.remove_mean:
            k8, _ = qk.quantize_heads(
                k, self.dtype, block=self.block, hadamard=self.hadamard, remove_mean=True
            )
        else:
            k8 = qk.quantize_heads(k, self.dtype, block=self.block, hadamard=self.hadamard)
        values = qk.quantize(v, "e4m3", block=self.block) if self.dtype == "e4m3" else v
        return qk.attention(q8, k8, values, causal=causal, out_dtype=torch.float32)


def recipes() -> Iterator[Recipe]:
    yield Recipe("e4m3", None, False, False)
    for dtype in "e4m3", "int8":
        for remove_mean in False, True:
            for hadamard in False, True:
                yield Recipe(dtype, TOKEN_BLOCK, hadamard, remove_mean)


def with_outliers(seed: int) -> Tensor:
    """Normal values, with noise of standard deviation 10 added to one in a thousand."""
    shape, generator = (1, 4096, 4, 128), torch.Generator().manual_seed(seed)
    usual, large = torch.randn((2, *shape), generator=generator)
    is_outlier = torch.rand(shape, generator=generator) < 1e-3
    return torch.where(is_outlier, usual + 10 * large, usual).bfloat16()


def exact(q: Tensor, k: Tensor, v: Tensor, causal: bool) -> Tensor:
    q, k, v = (x.double().transpose(1, 2) for x in (q, k, v))
    out = torch.nn.functional.scaled_dot_product_attention(
        q, k, v, is_causal=causal, enable_gqa=True
    )
    return out.transpose(1, 2)


def main() -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    sample = load_file(SAMPLE, device=device)
    real = sample["q"], sample["k"], sample["v"], True
    q, k, v = (with_outliers(seed).to(device) for seed in range(3))
    real_want, drawn_want = exact(*real), exact(q, k, v, False)
    print("| Operands | Real sample, relative L2 | Outliers, RMSE |\n|---|--:|--:|")
    for recipe in recipes():
        relative = (recipe.attend(*real) - real_want).norm() / real_want.norm()
        rmse = (recipe.attend(q, k, v, False) - drawn_want).square().mean().sqrt()
        print(f"| {recipe} | {relative:.2%} | {rmse:.2e} |")


if __name__ == "__main__":
    main()
