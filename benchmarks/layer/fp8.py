"""The layer in FP8, as nine calls to the library."""

import quantkernels as qk
import torch
from torch import Tensor

from benchmarks.layer.problem import EPS, Problem
from benchmarks.operations.decode import PAGE_SIZE
from benchmarks.timing import Tensors

PER_ROW = (1, 0)
# Q, the KV cache and attention's output have fixed scales, which an engine would calibrate. Here
# all have a standard deviation of at most about 1, so 8 is beyond their largest value.
CALIBRATED_SCALE = 8 / 448


class FP8Layer:
    """Weights and their inputs have a scale per row. The KV cache is e4m3, in shuffled pages."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        sizes, step, device = problem.sizes, problem.step, problem.keys.device
        self.qkv, self.out, self.gate_up, self.down = (
            qk.quantize(weight, "e4m3", block=PER_ROW)
            for weight in (problem.qkv, problem.out, problem.gate_up, problem.down)
        )
        self.scale = torch.full((1, 1, 1, 1), CALIBRATED_SCALE, device=device)

        pages = step.sequences * -(-step.length // PAGE_SIZE)
        shuffled = torch.randperm(pages, generator=torch.Generator().manual_seed(0))
        self.page_table = shuffled.view(step.sequences, -1).to(device, torch.int32)
        self.lengths = self.page_table.new_full([step.sequences], step.length)
        places = torch.arange(step.length, device=device)
        slots = self.page_table[:, places // PAGE_SIZE] * PAGE_SIZE + places % PAGE_SIZE
        self.slots = slots[:, -step.queries :].flatten().contiguous()

        def new_heads(*shape: int) -> Tensor:
            return torch.empty(*shape, sizes.head_size, dtype=torch.float8_e4m3fn, device=device)

        self.keys, self.values = (
            qk.Quantized(new_heads(pages, PAGE_SIZE, sizes.kv_heads), self.scale, None)
            for _ in range(2)
        )
        old_keys, old_values = problem.keys.flatten(0, 1), problem.values.flatten(0, 1)
        qk.append_kv(old_keys, old_values, self.keys, self.values, slots.flatten())
        queries = new_heads(step.sequences, step.queries, sizes.heads)
        self.queries = qk.Quantized(queries, self.scale, None)
        self.query_rows = qk.Quantized(queries.flatten(0, 1), self.scale[0], None)

    def __call__(self, hidden: Tensor, stream: Tensor) -> Tensors:
        problem = self.problem
        x, stream = _add_and_normalize(hidden, stream, problem.attention_norm)
        q, k, v = problem.sizes.split_heads(qk.gemm(x, self.qkv))
        qk.append_kv(
            k,
            v,
            self.keys,
            self.values,
            self.slots,
            q=q,
            q_out=self.query_rows,
            positions=problem.positions,
            cos=problem.cos,
            sin=problem.sin,
        )
        heads = qk.attention(
            self.queries,
            self.keys,
            self.values,
            causal=True,
            page_table=self.page_table,
            kv_lengths=self.lengths,
            out_dtype="e4m3",
            out_scale=self.scale,
        )
        x = qk.Quantized(heads.values.view(len(hidden), -1), self.scale[0, 0], None)
        attended = qk.gemm(x, self.out)

        x, stream = _add_and_normalize(attended, stream, problem.mlp_norm)
        gate, up = qk.gemm(x, self.gate_up).chunk(2, -1)
        x = qk.quantize(gate, "e4m3", block=PER_ROW, activation="silu", up=up)
        return qk.gemm(x, self.down), stream, attended


def _add_and_normalize(x: Tensor, stream: Tensor, weight: Tensor) -> tuple[qk.Quantized, Tensor]:
    normed, total = qk.rms_norm(x, weight, EPS, residual=stream, quantize_to="e4m3", block=PER_ROW)
    return normed, total
