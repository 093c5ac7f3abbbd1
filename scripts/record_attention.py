#!/usr/bin/env python3
"""Records the Q, K and V that one layer of a Hugging Face model attends with, as safetensors.

The tensors are taken after the rotary embedding, as [batch, tokens, heads, head size].
Needs: pip install torch transformers safetensors
"""

import argparse
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import save_file
from transformers import AttentionInterface, AutoModel, AutoTokenizer
from transformers.integrations.sdpa_attention import sdpa_attention_forward

SAMPLE_TEXT = Path(__file__).resolve().parents[1] / "client_example" / "data" / "sample.txt"
DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}
TOLERANCE = 1e-4


class RecordingError(Exception):
    """The message names the cause and the fix."""


@dataclass(frozen=True)
class Layer:
    q: torch.Tensor
    k: torch.Tensor
    v: torch.Tensor
    causal: bool
    softmax_scale: float

    def attend(self) -> torch.Tensor:
        group = self.q.shape[2] // self.k.shape[2]
        k, v = (x.double().repeat_interleave(group, dim=2) for x in (self.k, self.v))
        q, k, v = (x.transpose(1, 2) for x in (self.q.double(), k, v))
        return torch.nn.functional.scaled_dot_product_attention(
            q, k, v, is_causal=self.causal, scale=self.softmax_scale
        ).transpose(1, 2)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("output", type=Path, help="the .safetensors file to write")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M", help="a name or a folder")
    parser.add_argument("--layer", type=int, default=15, help="counted from 0")
    parser.add_argument("--text", type=Path, default=SAMPLE_TEXT, help="a UTF-8 file")
    parser.add_argument("--tokens", type=int, default=500, help="how much of the text to use")
    parser.add_argument("--dtype", type=str.lower, choices=DTYPES, default="bf16", help="to store")
    return parser.parse_args()


def tokenize(model_name: str, path: Path, count: int) -> torch.Tensor:
    if count < 1:
        raise RecordingError(f"--tokens is {count}, but must be positive")
    text = path.read_text(encoding="utf-8-sig")
    ids: torch.Tensor = AutoTokenizer.from_pretrained(model_name)(
        text, return_tensors="pt", truncation=True, max_length=count
    ).input_ids
    if ids.shape[1] < count:
        raise RecordingError(f"--tokens is {count}, but {path} has only {ids.shape[1]}")
    return ids


def record(model_name: str, index: int, ids: torch.Tensor) -> tuple[Layer, torch.Tensor]:
    """The layer's inputs to attention, and the result that the model gets from them."""
    inputs: list[Layer] = []
    results: list[torch.Tensor] = []

    def spy(
        module: torch.nn.Module,
        q: torch.Tensor,
        k: torch.Tensor,
        v: torch.Tensor,
        mask: torch.Tensor | None,
        **options: Any,  # noqa: ANN401
    ) -> tuple[torch.Tensor, None]:
        result, _ = sdpa_attention_forward(module, q, k, v, mask, **options)
        if module.layer_idx == index:
            scale = options.get("scaling") or q.shape[-1] ** -0.5
            q, k, v = (x.transpose(1, 2) for x in (q, k, v))
            inputs.append(Layer(q, k, v, bool(module.is_causal), scale))
            results.append(result)
        return result, None

    model = AutoModel.from_pretrained(model_name, dtype=torch.float32, attn_implementation="sdpa")
    layers, positions = model.config.num_hidden_layers, model.config.max_position_embeddings
    if not 0 <= index < layers:
        raise RecordingError(f"--layer is {index}, but {model_name} has layers 0 to {layers - 1}")
    if ids.shape[1] > positions:
        raise RecordingError(f"--tokens is {ids.shape[1]}, but {model_name} takes {positions}")
    # Standing in for "sdpa", rather than under a new name, keeps the model's own masks.
    AttentionInterface.register("sdpa", spy)
    with torch.inference_mode():
        model(ids, use_cache=False)
    if not inputs:
        raise RecordingError(f"layer {index} of {model_name} has no attention; try another --layer")
    return inputs[0], results[0]


def save(layer: Layer, arguments: argparse.Namespace) -> None:
    tensors = {"q": layer.q, "k": layer.k, "v": layer.v}
    save_file(
        {name: x.to(DTYPES[arguments.dtype]).contiguous() for name, x in tensors.items()},
        arguments.output,
        metadata={
            "model": arguments.model,
            "layer": str(arguments.layer),
            "text": arguments.text.name,
            "causal": str(layer.causal).lower(),
            "softmax_scale": repr(layer.softmax_scale),
        },
    )


def main() -> None:
    arguments = parse_arguments()
    try:
        ids = tokenize(arguments.model, arguments.text, arguments.tokens)
        layer, result = record(arguments.model, arguments.layer, ids)
        error = float((layer.attend() - result).norm() / result.norm())
        if not error < TOLERANCE:
            raise RecordingError(
                f"plain attention over the recorded tensors is {error:.1e} away from the layer's "
                "result, so the layer also uses a window or a bias; try another --layer or --model"
            )
        save(layer, arguments)
    except (RecordingError, OSError, UnicodeDecodeError, SafetensorError) as failure:
        sys.exit(f"record_attention: {failure}")
    print(f"{arguments.output}: q {list(layer.q.shape)}, k and v {list(layer.k.shape)}")
    print(f"float64 attention over them is {error:.1e} from the layer's own result (relative L2)")


if __name__ == "__main__":
    main()
