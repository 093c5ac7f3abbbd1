"""A whole MoE layer with uneven routing, beside the same layer from PyTorch's grouped GEMM."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import quantkernels as qk
import torch
from torch import Tensor

from benchmarks.libraries import OURS
from benchmarks.model import Case, Contender, Measure, normal
from benchmarks.peers.compiled import pytorch_peer
from benchmarks.reference import moe as reference
from benchmarks.timing import Tensors


@dataclass(frozen=True)
class Layer:
    model: str
    experts: int
    top_k: int
    hidden: int
    intermediate: int


GPU_LAYERS = (
    Layer("Mixtral", 8, 2, 4096, 14336),
    Layer("Qwen3-30B-A3B", 128, 8, 2048, 768),
    Layer("DeepSeek-V3", 256, 8, 7168, 2048),
    Layer("gpt-oss-20b", 32, 4, 2880, 2880),
)
CPU_LAYERS = (Layer("Granite 1B", 32, 8, 1024, 512),)
GPU_TOKENS, CPU_TOKENS = (16, 4096), (1, 512)


@dataclass(frozen=True)
class Variant:
    name: str
    recipe: str | None = None
    """The weights', as `quantize` names it."""
    dtype: str | None = None
    block: tuple[int, int] = (0, 0)
    quantizes_x: bool = False

    def inputs(self, layer: Layer, tokens: int, device: torch.device) -> Tensors:
        """Ids and their weights, then x, gate_up and down, each followed by any scales."""
        popularity = torch.linspace(0, 1, layer.experts, device=device)
        logits = normal(tokens, layer.experts, device=device, seed=3) + popularity
        x = normal(tokens, layer.hidden, device=device)
        x8 = qk.quantize(x, "e4m3", block=(1, 128)) if self.quantizes_x else None
        return (
            *qk.route(logits, layer.top_k, renormalize=True),
            *((x,) if x8 is None else (x8.values, x8.scales)),
            *self._weights(layer.experts, 2 * layer.intermediate, layer.hidden, device=device),
            *self._weights(layer.experts, layer.hidden, layer.intermediate, device=device),
        )

    def operands(self, ids: Tensor, weights: Tensor, *tensors: Tensor) -> reference.Operands:
        if self.dtype is None:
            return tensors[0], tensors[1], tensors[2], ids, weights
        x = qk.Quantized(tensors[0], tensors[1], (1, 128)) if self.quantizes_x else tensors[0]
        gate_up, down = (
            qk.Quantized(tensors[at], tensors[at + 1], (1, *self.block), self.dtype)
            for at in (-4, -2)
        )
        return x, gate_up, down, ids, weights

    def run(self, *inputs: Tensor) -> Tensors:
        return (qk.moe(*self.operands(*inputs)),)

    def measure_against(self, *inputs: Tensor) -> Measure:
        return reference.measure_against(*self.operands(*inputs))

    def _weights(self, *shape: int, device: torch.device) -> Tensors:
        real = normal(*shape, device=device, seed=shape[1]).div_(shape[2] ** 0.5)
        if self.recipe is None:
            return (real,)
        stored = qk.quantize(real, self.recipe, block=(1, *self.block))
        return stored.values, stored.scales


BF16 = Variant("bf16")
VARIANTS = (
    BF16,
    Variant("FP8 block scale", "e4m3", "e4m3", (128, 128), quantizes_x=True),
    Variant("int4 weights, blocks of 128", "int4", "int4", (1, 128)),
    Variant("MXFP4 weights", "mxfp4", "e2m1", (1, 32)),
)


def from_grouped_mm(ids: Tensor, weights: Tensor, *tensors: Tensor) -> Tensors:
    x, gate_up, down = tensors
    sorted_ids, slots = ids.flatten().sort(stable=True)
    experts = torch.arange(len(down), dtype=ids.dtype, device=ids.device)
    ends = torch.searchsorted(sorted_ids, experts, right=True, out_int32=True)
    gate, up = torch._grouped_mm(x[slots // ids.shape[1]], gate_up.mT, ends).chunk(2, 1)
    rows = torch._grouped_mm(torch.nn.functional.silu(gate) * up, down.mT, ends)
    by_token = rows[slots.argsort()].unflatten(0, ids.shape)
    return ((by_token * weights[..., None]).sum(1).to(x.dtype),)


def cases(device: torch.device) -> Iterator[Case]:
    is_cpu = device.type == "cpu"
    for layer in CPU_LAYERS if is_cpu else GPU_LAYERS:
        for tokens in CPU_TOKENS if is_cpu else GPU_TOKENS:
            for variant in VARIANTS:
                peers = [pytorch_peer(from_grouped_mm, device)] if variant is BF16 else []
                yield Case(
                    figure="MoE layer",
                    variant=variant.name,
                    shape=f"{layer.model}, {tokens}",
                    inputs=partial(variant.inputs, layer, tokens, device),
                    reference=variant.measure_against,
                    bound=4e-2 if variant.quantizes_x else 1e-2,
                    contenders=[Contender(OURS, variant.run), *peers],
                    work=6 * tokens * layer.top_k * layer.hidden * layer.intermediate,
                    unit="TFLOP/s",
                    versus="" if peers else BF16.name,
                )
