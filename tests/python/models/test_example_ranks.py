"""The distributed examples, as processes on the loopback interface."""

import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from examples import context_parallel, expert_parallel


def run_ranks(example, ranks, *arguments):
    """Starts them as torchrun does, and gives each one's output and exit status."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    shared = os.environ | {
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(port),
        "GLOO_SOCKET_IFNAME": "lo",
        "NCCL_SOCKET_IFNAME": "lo",
        "OMP_NUM_THREADS": "1",
        "WORLD_SIZE": str(ranks),
        "LOCAL_WORLD_SIZE": str(ranks),
    }
    processes = [
        subprocess.Popen(
            [sys.executable, "-m", f"examples.{example}", *arguments],
            cwd=Path(__file__).parents[3],
            env=shared | {"RANK": str(rank), "LOCAL_RANK": str(rank)},
            stdout=subprocess.PIPE,
            text=True,
        )
        for rank in range(ranks)
    ]
    try:
        return [(process.communicate(timeout=300)[0], process.returncode) for process in processes]
    finally:
        for process in processes:
            process.kill()


def test_ring_attention_agrees_with_one_process(device):
    ranks = 2 if device.type == "cpu" else min(2, torch.cuda.device_count())
    results = run_ranks("context_parallel", ranks, "--tokens", "701", "--device", str(device))
    runs = ["0 to 350", "351 to 700"] if ranks == 2 else ["0 to 700"]
    for (output, status), run in zip(results, runs, strict=True):
        assert status == 0 and f"tokens {run}, against one process: the same scales" in output
        errors = [float(error) for error in re.findall(r"error (\S+?),?\s", output)]
        assert len(errors) == 2 and max(errors) < (1e-5 if device.type == "cpu" else 8e-2)


def test_split_experts_agree_with_one_process(device):
    ranks = 2 if device.type == "cpu" else min(2, torch.cuda.device_count())
    results = run_ranks("expert_parallel", ranks, "--tokens", "101", "--device", str(device))
    runs = ["0 to 15", "16 to 31"] if ranks == 2 else ["0 to 31"]
    for (output, status), run in zip(results, runs, strict=True):
        assert status == 0 and f"experts {run}, against one process" in output
        assert float(output.split()[-1]) < 1e-6


@pytest.mark.parametrize("example", [context_parallel, expert_parallel])
def test_without_torchrun_it_says_how_to_start(example, monkeypatch, capsys):
    monkeypatch.delenv("WORLD_SIZE", raising=False)
    with pytest.raises(SystemExit, match="2"):
        example.main(["--device", "cpu"])
    assert f"torchrun --nproc-per-node 2 -m {example.__name__}" in capsys.readouterr().err
