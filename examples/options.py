"""The command-line options that the examples share."""

import argparse
from pathlib import Path

import torch

from benchmarks.machine import read_device
from benchmarks.results import UsageError

TEXT = Path(__file__).parent / "data" / "tom_sawyer.txt"


def new_parser(name: str, description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog=f"python -m examples.{name}",
        description=description,
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    default = "gpu" if torch.cuda.is_available() else "cpu"
    parser.add_argument("--device", type=device, default=default, help="cpu, gpu or gpu:N")
    return parser


def add_text(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--text", type=text, default=str(TEXT), metavar="FILE", help="in UTF-8")


def device(word: str) -> torch.device:
    try:
        return read_device(word)
    except UsageError as error:
        raise argparse.ArgumentTypeError(str(error).replace("--device", "it", 1)) from error


def count(word: str) -> int:
    if not word.strip().isdecimal() or int(word) < 1:
        raise argparse.ArgumentTypeError(f'"{word}" is no count; use a whole number from 1')
    return int(word)


def text(path: str) -> str:
    try:
        return Path(path).read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise argparse.ArgumentTypeError(f"cannot read {path} as UTF-8: {error}") from error
