"""The host's time for one call from eager Python, on problems too small to wait for a GPU."""

import argparse
import statistics
import time
from collections.abc import Callable

import quantkernels as qk
import torch

ROUNDS = 101
CALLS_PER_ROUND = 100  # Far fewer than would fill a stream's queue.


def microseconds(call: Callable[[], object], device: torch.device) -> float:
    times = []
    for _ in range(ROUNDS):
        start = time.perf_counter()
        for _ in range(CALLS_PER_ROUND):
            call()
        times.append((time.perf_counter() - start) / CALLS_PER_ROUND * 1e6)
        if device.type == "cuda":
            torch.cuda.synchronize(device)
    return statistics.median(times)


def calls(device: torch.device) -> dict[str, Callable[[], object]]:
    x = torch.randn(2, 256, dtype=torch.bfloat16, device=device)
    blocks = qk.quantize(x, "e4m3", block=(1, 128))
    weight = qk.quantize(x.repeat(64, 1), "e4m3", block=(128, 128))
    wide = x.view(1, 2, 2, 128)
    scaled = qk.quantize(wide, "e4m3", block=(1, 128, 1, 0))
    multiplier = torch.ones((), device=device)
    history, multipliers = torch.ones(4, 16, device=device), torch.ones(4, device=device)
    return {
        "quantize, 1x128": lambda: qk.quantize(x, "e4m3", block=(1, 128)),
        "dequantize, 1x128": lambda: qk.dequantize(blocks, torch.bfloat16),
        "quant_max": lambda: qk.quant_max(x, multiplier, "e4m3"),
        "update_multipliers": lambda: qk.update_multipliers(history, multipliers, "e4m3"),
        "rms_norm": lambda: qk.rms_norm(x),
        "attention, bf16": lambda: qk.attention(wide, wide, wide),
        "attention, blockscale": lambda: qk.attention(scaled, scaled, scaled),
        "gemm, block scales": lambda: qk.gemm(blocks, weight),
        "torch.add, for comparison": lambda: torch.add(x, x),
    }


def main() -> None:
    built = [found for found in qk.devices() if found.is_built]
    best = built[1] if len(built) > 1 and torch.cuda.is_available() else built[0]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=[found.device for found in built], default=best.device)
    device = torch.device(parser.parse_args().device)
    torch.set_num_threads(1)

    note = "; a call includes its kernel" if device.type == "cpu" else ""
    print(f"{device}, PyTorch {torch.__version__}: median, us{note}")
    for name, call in calls(device).items():
        print(f"{name:28} {microseconds(call, device):8.2f}")


if __name__ == "__main__":
    main()
