"""Compiled code writes the view that it was given, and nothing else, without copying its base."""

import pytest
import quantkernels as qk
import torch
from torch._functorch import config
from torch_reference import assert_identical

LAYERS, TOKENS, HEADS, SIZE = 5, 4, 2, 64
PER_TOKEN = (1, 1, 1, 0)


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()
    # This cache's key does not cover how an operator is functionalised.
    with config.patch(enable_autograd_cache=False):
        yield


def new_state(device, pages=2):
    def full(*shape, dtype=torch.float32):
        return torch.full((LAYERS, *shape), 3.0, device=device).to(dtype)

    cache, rows = (pages, 16, HEADS, SIZE), (TOKENS, HEADS, SIZE)
    return {
        "keys": full(*cache, dtype=torch.bfloat16),
        "values": full(*cache, dtype=torch.bfloat16),
        "fp8": full(2, *cache, dtype=torch.float8_e4m3fn),
        "int8": full(2, *cache, dtype=torch.int8),
        "bytes": full(2, *cache, dtype=torch.uint8),
        "scales": full(2, *cache[:-1], 1),
        "fused": full(TOKENS, 3 * HEADS, SIZE, dtype=torch.bfloat16),
        "products": full(3, TOKENS, TOKENS),
        "attended": full(2, *rows, dtype=torch.bfloat16),
        "stream": full(2, *rows, dtype=torch.bfloat16),
        "history": full(3, 4),
        "multipliers": full(3),
    }


def append(x, slots, layer):
    qk.append_kv(x, -x, layer["keys"], layer["values"], slots)
    qk.append_kv(x, -x, layer["fp8"][0], layer["fp8"][1], slots)
    caches = [qk.Quantized(layer["int8"][i], layer["scales"][i], PER_TOKEN) for i in (0, 1)]
    qk.append_kv(x, -x, *caches, slots)


def write_everything(x, slots, layer):
    append(x, slots, layer)
    scale = layer["multipliers"][:1].view(1, 1, 1, 1)
    caches = [qk.Quantized(layer["bytes"][i], scale, None, "e4m3") for i in (0, 1)]
    qk.append_kv(x, -x, *caches, slots)
    _, k, q = layer["fused"].split(HEADS, 1)
    qk.append_kv(k, None, layer["keys"], None, slots + 1, q=q, hadamard=True)
    qk.gemm(x[:, 0], x[:, 1], out=layer["products"][1], accumulate=True)
    qk.attention(x[None], x[None], x[None], out=layer["attended"][1:])
    history, multipliers = layer["history"], layer["multipliers"]
    qk.rms_norm(x, residual=layer["stream"][1], inplace=True, amax_out=history[0, 1])
    qk.quant_max(x, multipliers[2], "e4m3", amax_out=history[1, 0], scale_out=history[2, 3])
    qk.update_multipliers(history[1:], multipliers[1:], "e4m3")


def layer_of(state, index):
    return {name: tensor[index] for name, tensor in state.items()}


def inputs(device):
    x = torch.randn(TOKENS, HEADS, SIZE, device=device).bfloat16()
    return x, torch.tensor([3, 17, 0, 9], device=device)


def largest_allocation(function, *args):
    with torch.profiler.profile(profile_memory=True) as profile:
        function(*args)
    return max(event.nbytes() for event in profile.profiler.kineto_results.events())


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_layer_chosen_in_the_graph(device, mode):
    def step(x, slots, state, index):
        write_everything(x, slots, layer_of(state, index))

    compiled = torch.compile(step, fullgraph=True)
    with mode():
        got, want = new_state(device), new_state(device)
        for index in (1, 2, 4):  # The second makes the index symbolic.
            x, slots = inputs(device)
            with torch.compiler.set_stance("fail_on_recompile" if index == 4 else "default"):
                compiled(x, slots, got, index)
            step(x, slots, want, index)
            assert_identical(got, want)


@pytest.mark.parametrize("backend", ["inductor", "aot_eager"])
def test_a_layer_chosen_by_the_caller(device, backend):
    compiled = torch.compile(write_everything, fullgraph=True, backend=backend)
    got, want = new_state(device), new_state(device)
    for index in (1, 2, 0):
        x, slots = inputs(device)
        compiled(x, slots, layer_of(got, index))
        write_everything(x, slots, layer_of(want, index))
        assert_identical(got, want)


def test_no_cache_is_copied(device):
    def step(x, slots, state, index):
        layer = layer_of(state, index)
        append(x, slots, layer)
        return [qk.attention(x[None], *layer[name][:, :1]) for name in ("fp8", "int8")]

    state = new_state(device, pages=512)
    compiled = torch.compile(step, fullgraph=True)
    for index in (1, 2):
        compiled(*inputs(device), state, index)
    assert 0 < largest_allocation(compiled, *inputs(device), state, 3) < state["int8"][0, 0].nbytes


@pytest.mark.parametrize("backend", ["inductor", "aot_eager"])
def test_caches_that_enter_apart_but_share_a_tensor(device, backend):
    def step(x, slots, keys, values):
        qk.append_kv(x, -x, keys, values, slots)
        return qk.attention(x[None], *(one.values[:1] for one in (keys, values)))

    def caches(state, index):
        pairs = zip(state["int8"][index], state["scales"][index], strict=True)
        return [qk.Quantized(values, scales, PER_TOKEN) for values, scales in pairs]

    compiled = torch.compile(step, fullgraph=True, backend=backend)
    got, want = new_state(device, pages=512), new_state(device, pages=512)
    for index in (1, 2, 0):
        x, slots = inputs(device)
        results = compiled(x, slots, *caches(got, index)), step(x, slots, *caches(want, index))
        assert_identical((results[0], got), (results[1], want))
    if backend == "inductor":
        assert (
            0 < largest_allocation(compiled, x, slots, *caches(got, 3)) < got["scales"][0, 0].nbytes
        )


def test_an_earlier_read_of_a_shared_cache_keeps_its_value(device):
    def step(x, slots, keys, values):
        before = values.clone()
        qk.append_kv(x, -x, keys, values, slots)
        return values - before

    got, want = (new_state(device)["keys"][:2] for _ in range(2))
    x, slots = inputs(device)
    changes = torch.compile(step, fullgraph=True)(x, slots, *got), step(x, slots, *want)
    assert_identical((changes[0], got), (changes[1], want))


def test_a_functional_export():
    class Step(torch.nn.Module):
        def forward(self, x, slots, cache):
            qk.append_kv(x, -x, cache[1], cache[3], slots)

    (x, slots), (got, want) = inputs("cpu"), (new_state("cpu")["keys"] for _ in range(2))
    program = torch.export.export(Step(), (x, slots, got.clone())).run_decompositions({})
    program.module()(x, slots, got)
    Step()(x, slots, want)
    assert_identical(got, want)


def test_views_in_another_type(device):
    def step(x, slots, memory, index):
        keys = memory[index, 0].view(torch.bfloat16)[..., :SIZE]
        values = memory.view(torch.bfloat16)[index, 1, ..., :SIZE].detach()
        qk.append_kv(x, -x, keys, values, slots)

    compiled = torch.compile(step, fullgraph=True)
    shape = (LAYERS, 2, 2, 16, HEADS, 2 * SIZE)
    got, want = (torch.zeros(shape, dtype=torch.uint8, device=device) for _ in range(2))
    for index in (1, 2, 4):
        x, slots = inputs(device)
        compiled(x, slots, got, index)
        step(x, slots, want, index)
        assert_identical(got, want)


def test_interleaved_inputs_that_are_only_read_share_one_graph(device):
    attend = torch.compile(lambda *qkv: qk.attention(*qkv), fullgraph=True, backend="aot_eager")
    layers = torch.randn(12, 1, TOKENS, 3, HEADS, SIZE, device=device).bfloat16()
    with torch._dynamo.config.patch(recompile_limit=1):
        for layer in layers:
            assert_identical(attend(*layer.unbind(2)), qk.attention(*layer.unbind(2)))


@pytest.mark.parametrize("pages", [2, None], ids=["static", "growing"])
def test_inputs_that_interleave_in_one_tensor(device, pages):
    append = torch.compile(qk.append_kv, fullgraph=True)
    x, slots = torch.ones(1, HEADS, SIZE, device=device), torch.tensor([3], device=device)
    for layer in (1, 3, 0, 1):
        kv = torch.zeros(LAYERS, pages or 2 + layer, 2, 16, HEADS, SIZE, device=device)
        wanted = kv.clone()
        wanted[layer, 0, 0, 3], wanted[layer, 0, 1, 3] = 1, 2
        append(x, 2 * x, kv[layer, :, 0], kv[layer, :, 1], slots)
        assert torch.equal(kv, wanted)
