"""cuDNN's FP8 attention, through JAX. Its output is FP8 too."""

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from importlib import import_module
from typing import Any

import torch
from torch.utils.dlpack import from_dlpack

from benchmarks import timing
from benchmarks.model import Contender
from benchmarks.timing import Tensors

# Softmax probabilities are at most 1; this spreads them over e4m3's range.
WEIGHT_SCALE = 256.0


@cache
def _jax() -> Any:  # noqa: ANN401
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # It shares the GPU.
    return import_module("jax")


@cache
def _jitted(causal: bool, head_size: int) -> Any:  # noqa: ANN401
    jax = _jax()
    cudnn = import_module("jax._src.cudnn.fused_attention_stablehlo")
    mask = cudnn.MaskType.CAUSAL if causal else cudnn.MaskType.NO_MASK
    options = {"scale": head_size**-0.5, "mask_type": mask, "use_fp8": True}

    def forward(q: object, k: object, v: object, scales: dict[str, object]) -> object:
        # The backward pass's scales must be present, and are not read.
        every = dict.fromkeys(cudnn.fp8_params_keys, scales["scale_o"]) | scales
        return cudnn.dot_product_attention(q, k, v, fp8_params=every, **options)[0]

    return jax.jit(forward)


def attention(causal: bool, q: Any, *others: object) -> Any:  # noqa: ANN401
    return _jitted(causal, q.shape[-1])(q, *others)


@dataclass(frozen=True)
class ThroughJax(Contender):
    """Converts tensors outside the timed calls. JAX has its own stream, so no graph is used.

    Calls are dispatched one by one: several in one program read faster than their kernel's trace.
    """

    def call(self, inputs: Tensors) -> Tensors:
        return _from_jax(self.function(*_to_jax(inputs)), inputs)

    def time(self, input_sets: Sequence[Tensors]) -> tuple[float, Tensors]:
        arguments = [_to_jax(inputs) for inputs in input_sets]
        last: Any = None

        def enqueue(calls: int) -> Any:  # noqa: ANN401
            return [self.function(*arguments[i % len(arguments)]) for i in range(calls)][-1]

        def run_batch(calls: int) -> float:
            """From the end of an untimed batch to the end of the one queued behind it."""
            nonlocal last
            begin = time.perf_counter()
            untimed, last = enqueue(calls), enqueue(calls)
            host_kept_ahead = not untimed.is_ready()
            untimed.block_until_ready()
            middle = time.perf_counter()
            last.block_until_ready()
            end = time.perf_counter()
            return end - middle if host_kept_ahead else (end - begin) / 2

        turn = len(arguments)
        calls = max(turn, timing.calls_per_batch(run_batch(turn) / turn))
        seconds = timing.median_batch(partial(run_batch, calls))
        return seconds / calls, _from_jax(last, input_sets[0])


def _output_scale(inputs: Tensors) -> torch.Tensor:
    """No output passes V's range. A power of two keeps an output of 1 exact."""
    return (1 / inputs[5]).log2().floor().exp2()


def _to_jax(inputs: Tensors) -> tuple[Any, ...]:
    q, k, v, q_scale, k_scale, v_scale = inputs
    scales = {
        "descale_q": q_scale,
        "descale_k": k_scale,
        "descale_v": v_scale,
        "scale_s": torch.full_like(q_scale, WEIGHT_SCALE),
        "descale_s": torch.full_like(q_scale, 1 / WEIGHT_SCALE),
        "scale_o": _output_scale(inputs),
    }
    share = _jax().dlpack.from_dlpack
    return share(q), share(k), share(v), {name: share(x) for name, x in scales.items()}


def _from_jax(out: Any, inputs: Tensors) -> Tensors:  # noqa: ANN401
    result = from_dlpack(out).float() / _output_scale(inputs)
    torch.cuda.synchronize()  # JAX may reuse the memory as soon as `out` is dropped.
    return (result,)
