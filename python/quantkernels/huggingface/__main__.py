"""Loads a language model, quantises it, reports its KL from the original, and saves it."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from safetensors import SafetensorError
from torch import Tensor
from transformers import AutoTokenizer, PreTrainedModel, PreTrainedTokenizerBase

from quantkernels.huggingface import QuantizationConfig, from_pretrained
from quantkernels.huggingface._model import DTYPES
from quantkernels.huggingface._report import make_report
from quantkernels.huggingface._selection import find_kept
from quantkernels.nn._scale_modes import SCALE_MODES
from quantkernels.nn._skipping import find_skipped

_SAMPLE_LENGTH = 64
_CONTEXT = 1024


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m quantkernels.huggingface", description=__doc__)
    add = parser.add_argument
    add("model", help="a name on the hub, or a folder")
    add("folder", type=Path, help="where to save it: a new or empty folder")
    add("--dtype", type=str.lower, choices=DTYPES, default="e4m3", help="default: e4m3")
    add("--scale-mode", type=str.lower, choices=SCALE_MODES, default="row", help="default: row")
    add("--weight-only", action="store_true", help="leave the activations in 16 bits")
    add("--activations", type=str.lower, choices=["e4m3", "int8"], help="under 4-bit weights")
    add("--group-size", type=int, help="int4 weights per scale; default: 32")
    add("--hadamard", action=argparse.BooleanOptionalAction, help="default: for int8 by row")
    add("--skip", nargs="+", metavar="NAME", help="modules that keep the model's type")
    add("--text", type=Path, metavar="FILE", help="for the KL; default: the model's own samples")
    add("--tokens", type=int, default=512, help="for the KL; 0 never loads the whole original")
    add("--device", type=str.lower, help="cpu, cuda or cuda:N; default: a GPU if there is one")
    return parser


def main(arguments: Sequence[str] | None = None) -> None:
    parser = make_parser()
    given = parser.parse_args(arguments)
    if given.folder.exists() and (not given.folder.is_dir() or any(given.folder.iterdir())):
        parser.error(f"{given.folder} exists; give a new or empty folder")
    if given.tokens < 0:
        parser.error(f"--tokens is {given.tokens}; use 0 or more")
    try:
        _run(given)
    except (OSError, ValueError, NotImplementedError, SafetensorError) as error:
        parser.exit(1, f"{parser.prog}: error: {error}\n")


@torch.no_grad()
def _run(given: argparse.Namespace) -> None:
    names = "scale_mode", "weight_only", "activations", "group_size", "hadamard", "skip"
    recipe = QuantizationConfig(given.dtype, **{name: getattr(given, name) for name in names})
    device = _read_device(given.device)
    text = None if given.text is None else given.text.read_text(encoding="utf-8-sig")
    tokenizer = AutoTokenizer.from_pretrained(given.model)
    model = from_pretrained(given.model, quantization_config=recipe)
    skipped = dict.fromkeys(find_skipped("quantize_model", model, given.skip), "skipped")
    print(make_report(model, find_kept(model) | skipped, []))

    if given.tokens:
        original = from_pretrained(given.model).to(device)
        if not original.can_generate() or original.config.is_encoder_decoder:
            raise ValueError(
                f"the KL needs a causal language model; for {given.model} use --tokens 0"
            )
        if text is None:
            pieces = _samples(original, tokenizer, given.tokens)
        else:
            pieces = _pieces(original, tokenizer, text, given.tokens)
        wanted = [_predict(original, piece) for piece in pieces]
        del original
        model.to(device)
        kl = sum(
            (want.exp() * (want - _predict(model, piece))).sum().item()
            for piece, want in zip(pieces, wanted, strict=True)
        )
        tokens = sum(map(len, pieces))
        print(f"KL from the original: {kl / tokens:.4f} nats per token, over {tokens:,} tokens")

    _save(model, tokenizer, given.folder)
    size = sum(file.stat().st_size for file in given.folder.glob("*.safetensors"))
    method = model.config.quantization_config["quant_method"]
    print(f"Saved {size / 1e6:,.1f} MB in the {method} format to {given.folder}")


def _save(model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, folder: Path) -> None:
    """A failure leaves the folder empty, so that the same command can run again."""
    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=folder) as draft:
        model.save_pretrained(draft)
        tokenizer.save_pretrained(draft)
        for file in Path(draft).iterdir():
            file.rename(folder / file.name)


def _read_device(word: str | None) -> torch.device:
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    known = ["cuda", *gpus, "cpu"] if gpus else ["cpu"]
    if word is not None and word not in known:
        raise ValueError(f"--device is {word}; use one of {', '.join(known)}")
    return torch.device(word or known[0])


def _samples(
    model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, tokens: int
) -> list[Tensor]:
    """Text that the model writes itself, so that no data is needed."""
    torch.manual_seed(0)
    length = min(tokens, _SAMPLE_LENGTH)
    start = tokenizer("The", return_tensors="pt").input_ids.to(model.device)
    starts = start.expand(-(-tokens // length), -1)
    options: dict[str, Any] = {
        "min_new_tokens": length,
        "max_new_tokens": length,
        "do_sample": True,
    }
    ids = model.generate(starts, attention_mask=torch.ones_like(starts), **options)
    return list(ids[:, :length])


def _pieces(
    model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, text: str, tokens: int
) -> list[Tensor]:
    if not text.strip():
        raise ValueError("--text is empty")
    ids = tokenizer(text, verbose=False, return_tensors="pt").input_ids[0, :tokens]
    return list(
        ids.split(min(_CONTEXT, getattr(model.config, "max_position_embeddings", _CONTEXT)))
    )


def _predict(model: PreTrainedModel, ids: Tensor) -> Tensor:
    logits: Tensor = model(ids[None].to(model.device), use_cache=False).logits
    return logits[0].float().log_softmax(-1).cpu()


if __name__ == "__main__":
    main()
