"""Joining the process group of an example that torchrun starts."""

import argparse
import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import distributed as dist


def count(parser: argparse.ArgumentParser) -> int:
    if "WORLD_SIZE" not in os.environ:
        parser.error(f"start it with: torchrun --nproc-per-node 2 -m {parser.prog.split()[-1]}")
    return int(os.environ["WORLD_SIZE"])


@contextmanager
def joined(parser: argparse.ArgumentParser, device: torch.device) -> Iterator[torch.device]:
    """Gives this rank's device. A machine's ranks take one GPU each, from the one named."""
    if device.type == "cuda":
        first, local_ranks = device.index, int(os.environ["LOCAL_WORLD_SIZE"])
        if first + local_ranks > torch.cuda.device_count():
            parser.error(f"{local_ranks} ranks need a GPU each; start fewer, or use --device cpu")
        device = torch.device("cuda", first + int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield device
    finally:
        dist.destroy_process_group()
