"""What a GPU does about indices that are out of range."""

import contextlib
import subprocess
import sys

import pytest
import quantkernels as qk
import torch


@pytest.fixture(autouse=True)
def no_earlier_errors():
    with contextlib.suppress(ValueError):
        qk.check_indices()


def bad_calls(device):
    def ones(*shape):
        return torch.ones(shape, dtype=torch.bfloat16, device=device)

    def ints(*values):
        return torch.tensor(values, dtype=torch.int32, device=device)

    q, cache, rows = ones(1, 1, 2, 64), ones(2, 16, 2, 64), ones(1, 2, 64)
    return {
        "kv_lengths": lambda: qk.attention(q, cache[:1], cache[:1], kv_lengths=ints(17)),
        "page_table": lambda: qk.attention(
            q, cache, cache, kv_lengths=ints(5), page_table=ints(2)[None]
        ),
        "cu_seqlens": lambda: (
            qk.quantize(cache[0], "e4m3", block=(128, 1, 0), cu_seqlens=ints(0, 17)).scales
        ),
        "slots": lambda: qk.append_kv(rows.clone(), None, cache, None, ints(32), q=rows) or rows,
        "positions": lambda: (
            qk.append_kv(
                rows, None, cache, None, ints(0), positions=ints(4), cos=ones(4, 8), sin=ones(4, 8)
            )
            or cache[0, 0]
        ),
        "group_offsets": lambda: qk.gemm(ones(8, 64), ones(2, 8, 64), group_offsets=ints(0, 9, 8)),
    }


@pytest.mark.parametrize("name", bad_calls("cpu"))
def test_the_cpu_refuses_and_a_gpu_gives_nan_and_reports_once(device, name):
    call = bad_calls(device)[name]
    if device.type == "cpu":
        with pytest.raises(ValueError, match=name):
            call()
    else:
        assert call().isnan().all()
        with pytest.raises(ValueError, match=name):
            qk.check_indices(wait=False)
    qk.check_indices()


def test_a_graph_reports_even_if_it_captured_the_first_call(gpu):
    program = """
import torch, quantkernels as qk
k, cache = torch.ones(1, 2, 64, device="cuda"), torch.zeros(2, 16, 2, 64, device="cuda")
slots, graph = torch.tensor([3], device="cuda"), torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    qk.append_kv(k, None, cache, None, slots)
graph.replay()
qk.check_indices()
print(int(cache.sum()))
slots += 100
graph.replay()
qk.check_indices()
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.stdout == "128\n" and "slots had one outside the cache" in result.stderr
