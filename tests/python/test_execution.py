"""Streams, graphs, devices and threads."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import quantkernels as qk
import torch
from torch_reference import TOKEN_BLOCK, assert_identical


def step(x, scale):
    k = qk.quantize(x, "e4m3", block=TOKEN_BLOCK)
    q = qk.quantize(x, "e4m3", scale=scale)
    v = qk.Quantized(q.values, 3 * scale, None)
    amax = x.new_empty(())  # In bf16, for which a GPU needs workspace.
    values, _ = qk.quant_max(x, scale, "e5m2", amax_out=amax)
    return qk.attention(q, k, v, causal=True), qk.dequantize(v), values, amax


def sample(device):
    return torch.randn(1, 300, 2, 128, device=device).bfloat16(), torch.tensor(0.5, device=device)


def test_a_graph_replays_after_scales_change(gpu):
    x, scale = sample(gpu)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        outputs = step(x, scale)
    for value in (0.03, 0.7):
        scale.fill_(value)
        x.normal_()
        graph.replay()
        assert_identical(outputs, step(x, scale))


def test_compiled_graphs(gpu):
    x, scale = sample(gpu)
    compiled = torch.compile(step, fullgraph=True, mode="reduce-overhead")
    for value in (0.03, 0.7, 0.2, 0.1):
        scale.fill_(value)
        assert_identical(compiled(x, scale), step(x, scale))


def test_calls_queue_on_the_current_stream(gpu):
    source, scale = sample(gpu)
    want, x = step(source, scale), torch.zeros_like(source)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        step(x, scale)  # Fills this stream's memory pool, since a first allocation synchronises.
        torch.cuda._sleep(200_000_000)  # On any other stream, the calls would now read zeros.
        got = step(x.copy_(source), scale)
    torch.cuda.synchronize()
    assert_identical(got, want)


def test_a_gpu_that_is_not_the_current_one(gpu):
    if torch.cuda.device_count() < 2:
        pytest.skip("there is one GPU")
    x, scale = sample(gpu)
    got = step(x.to("cuda:1"), scale.to("cuda:1"))
    assert got[0].device.index == 1 and torch.cuda.current_device() == 0
    assert_identical(got, step(x, scale))


def test_calls_from_several_threads(device):
    samples = [sample(device) for _ in range(8)]
    with ThreadPoolExecutor(4) as pool:
        got = list(pool.map(lambda args: step(*args), samples))
    assert_identical(got, [step(*args) for args in samples])


def test_attention_as_a_threads_first_call(device):
    x, _ = sample(device)
    want = qk.attention(x, x, x)
    qk.attention(x, x, x)  # Leaves cached memory, so that PyTorch makes no driver call first.
    with ThreadPoolExecutor(1) as pool:
        assert_identical(pool.submit(qk.attention, x, x, x).result(), want)


def test_other_threads_run_during_a_call():
    history, multipliers = torch.ones(1 << 20, 2), torch.zeros(1 << 20)
    first, last = memoryview(multipliers.numpy())[:1], memoryview(multipliers.numpy())[-1:]
    saw_half, is_over = threading.Event(), threading.Event()

    def watch():
        while not is_over.is_set():
            if first[0] != 0 and last[0] == 0 and first[0] != 0:
                saw_half.set()

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        for _ in range(500):
            multipliers.zero_()
            history[:, 0] = 1
            qk.update_multipliers(history, multipliers, "e4m3")
            if saw_half.is_set():
                break
    finally:
        is_over.set()
        watcher.join()
    assert saw_half.is_set()


def test_cpu_threads_follow_pytorch():
    program = """
import os, torch, quantkernels as qk
torch.set_num_threads(1)
x = torch.ones(1, 512, 8, 64)
for threads in (1, 5):
    torch.set_num_threads(threads)
    before = len(os.listdir("/proc/self/task"))
    qk.attention(x, x, x)
    print(len(os.listdir("/proc/self/task")) - before)
"""
    environment = {**os.environ, "OMP_NUM_THREADS": "3"}
    added = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    assert added.split() == ["0", "4"]
