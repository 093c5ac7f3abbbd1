"""Times a Llama layer's forward and backward pass in FP8, beside bf16, under torch.compile."""

import argparse
import copy
import timeit
from collections.abc import Callable, Sequence

import quantkernels as qk
import quantkernels.huggingface
import torch
import transformers
from torch import Tensor
from transformers import PreTrainedModel

from benchmarks.generation import LLAMA_3_8B, count
from benchmarks.model import normal

SCALINGS = ("tensor", "row", "block")
# Each of the FP8 products between the output and the input's gradient adds a few percent.
BOUND = 0.2


def layer_of(hidden: int, device: torch.device) -> PreTrainedModel:
    """Llama 3 8B's proportions, with the model's RoPE and final norm."""
    sizes = {name: size * hidden // LLAMA_3_8B["hidden_size"] for name, size in LLAMA_3_8B.items()}
    config = transformers.LlamaConfig(**sizes | {"num_hidden_layers": 1, "vocab_size": 8})
    with device:
        model = transformers.AutoModel.from_config(config, dtype=torch.bfloat16)
    return model.train()


def step_of(model: PreTrainedModel, x: Tensor, compiles: bool) -> Callable[[], Tensor]:
    """It returns x's gradient, once the device has finished."""
    layer, norm = model.layers[0], model.norm
    angles = model.rotary_emb(x, torch.arange(x.shape[1], device=x.device)[None])
    gradient = normal(*x.shape, device=x.device, seed=1)

    def forward(x: Tensor) -> Tensor:
        out: Tensor = norm(layer(x, position_embeddings=angles))
        return out

    run = torch.compile(forward, fullgraph=True) if compiles else forward
    inputs = [x, *layer.parameters(), *norm.parameters()]

    def step() -> Tensor:
        found = torch.autograd.grad(run(x), inputs, gradient)[0]
        found[0, 0, 0].item()
        return found

    return step


def seconds(step: Callable[[], Tensor]) -> float:
    """The least of three, after one that warms up. `step` waits for its result."""
    return min(timeit.repeat(step, repeat=4, number=1)[1:])


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.training", description=__doc__)
    parser.add_argument("--tokens", type=count, default=8192, help="in the one sequence")
    parser.add_argument("--hidden", type=int, default=4096, choices=(512, 1024, 2048, 4096))
    parser.add_argument("--scaling", nargs="+", default=SCALINGS, choices=SCALINGS)
    parser.add_argument("--eager", action="store_true", help="do not compile either")
    options = parser.parse_args(arguments)
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")

    original = layer_of(options.hidden, device)
    x = normal(1, options.tokens, options.hidden, device=device).requires_grad_()
    step = step_of(original, x, not options.eager)
    want, baseline = step().double(), seconds(step)
    print(f"bf16: {1e3 * baseline:.2f} ms", flush=True)
    for scaling in options.scaling:
        model = copy.deepcopy(original)
        qk.nn.convert_to_fp8(model, scaling=scaling)
        model.set_attn_implementation("quantkernels")
        step = step_of(model, x, not options.eager)
        error = float((step() - want).norm() / want.norm())
        if not error < BOUND:
            raise SystemExit(f"FAILED: {scaling} scaling's gradient is {error:.0%} from bf16's")
        time = seconds(step)
        print(
            f"FP8, {scaling}: {1e3 * time:.2f} ms ({baseline / time:.2f}x), "
            f"gradient {error:.1%} from bf16's",
            flush=True,
        )


if __name__ == "__main__":
    main()
