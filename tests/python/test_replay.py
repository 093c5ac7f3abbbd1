"""A layer that replays its launches gives what it would have computed, whatever has changed."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
import quantkernels as qk
import torch
from quantkernels._core import replay
from torch_reference import assert_identical

BF16, WIDTH = torch.bfloat16, 256
LINEARS = {
    "e4m3": {},
    "rotated int8": {"dtype": "int8", "hadamard": True},
    "blocks": {"scale_mode": "block"},
    "static": {"input_scale": 0.01},
    "int4": {"dtype": "int4"},
    "nvfp4": {"dtype": "nvfp4"},
    "mxfp8": {"dtype": "mxfp8"},
}


def normal(*shape, device="cpu", dtype=BF16):
    return torch.randn(*shape).to(device, dtype)


def linear(device, real=BF16, **options):
    parts = normal(48, WIDTH, device=device, dtype=real), normal(48, device=device, dtype=real)
    return qk.nn.Linear(*parts, **options)


def parts(result):
    if isinstance(result, torch.Tensor):
        return (result.detach(),)
    return result.values.detach(), result.scales.detach()


def check(layer, x):
    """Against the path that autograd takes, which never replays."""
    with torch.enable_grad():
        want = layer(x)
    with torch.no_grad():
        got = layer(x)
    assert repr(type(got)) == repr(type(want)) and got.shape == want.shape
    assert [part.stride() for part in parts(got)] == [part.stride() for part in parts(want)]
    assert_identical(parts(got), parts(want))
    return got


def warm(layer, x):
    for _ in range(3):
        check(layer, x)
    return layer


@torch.no_grad()
def replays(layer, x):
    """Whether a call gets by without the layer's Python."""
    calls, compute = [], layer._forward
    layer._forward = lambda given: calls.append(given) or compute(given)
    layer(x)
    del layer._forward
    return not calls


@pytest.mark.parametrize("shape", [(WIDTH,), (3, WIDTH), (2, 3, WIDTH)])
@pytest.mark.parametrize("recipe", LINEARS)
def test_linear_layers_replay_on_new_inputs_into_new_results(device, recipe, shape):
    layer = linear(device, **LINEARS[recipe])
    inputs = [normal(*shape, device=device) for _ in range(5)]
    results = [check(layer, x) for x in inputs]
    assert replays(layer, inputs[0])
    assert len({result.data_ptr() for result in results}) == len(results)


@pytest.mark.parametrize("mode", ["row", "block"])
@pytest.mark.parametrize("kind", [qk.nn.RMSNorm, qk.nn.LayerNorm])
def test_a_norm_and_the_layer_that_reads_it_replay(device, kind, mode):
    norm = kind(normal(WIDTH, device=device), quantize_to="e4m3", scale_mode=mode)
    norm.requires_grad_(False)
    layer = linear(device, scale_mode=mode)
    for _ in range(4):
        x = normal(2, 3, WIDTH, device=device)
        x8 = check(norm, x)
        check(layer, x8)
    assert replays(norm, x) and replays(layer, x8)


def test_it_sees_every_change_to_a_linear_layer(device):
    x = normal(3, WIDTH, device=device)
    layer = warm(linear(device), x)
    for change in (
        lambda: layer.bias.add_(1),
        lambda: layer.load_state_dict(linear(device).state_dict()),
        lambda: layer.load_state_dict(linear(device).state_dict(), assign=True),
        lambda: layer.load_state_dict(linear(device, hadamard=True).state_dict()),
        lambda: setattr(layer, "bias", None),
        lambda: setattr(layer, "scale_mode", "block"),
        layer.half,
    ):
        change()
        warm(layer, x)
    with torch.autocast(device.type, BF16):
        assert check(layer, x).dtype is BF16
    assert check(layer, x).dtype is torch.float16


def test_it_sees_every_change_to_a_norm(device):
    x = normal(3, WIDTH, device=device)
    norm = warm(qk.nn.RMSNorm(normal(WIDTH, device=device)).requires_grad_(False), x)
    for name, value in ("eps", 1.0), ("zero_centered_weight", True), ("quantize_to", "int8"):
        setattr(norm, name, value)
        warm(norm, x)
    norm.weight.data = normal(WIDTH, device=device, dtype=torch.float32)
    warm(norm, x)


@pytest.mark.parametrize("options", [{}, {"weight_only": True}])
def test_it_sees_every_change_to_the_input(device, options):
    x = normal(3, WIDTH, device=device)
    layer = linear(device, **options)
    for other in (
        x.float(),
        x._neg_view(),
        normal(WIDTH, 3, device=device).T,
        normal(3, 2 * WIDTH, device=device)[:, ::2],
        normal(3 * WIDTH + 1, device=device)[1:].view(3, WIDTH),
        x[:1].expand(3, WIDTH),
        x[:0],
    ):
        warm(warm(layer, x), other)
        check(layer, other * 2)
    with torch.no_grad(), pytest.raises(ValueError, match="x has shape"):
        warm(layer, x)(x[:, :8])


def test_what_pytorch_casts_is_not_replayed(device):
    norm = qk.nn.RMSNorm(normal(WIDTH, device=device)).requires_grad_(False)
    layer = linear(device, torch.float32, weight_only=True)
    for _ in range(4):
        x = normal(3, WIDTH, device=device, dtype=torch.float32)
        check(norm, x)
        check(layer, x)
    assert not replays(norm, x)
    assert replays(layer, x)  # It casts first.


def test_an_input_may_be_the_layers_own_tensor_while_it_records(device):
    norm = qk.nn.RMSNorm(normal(WIDTH, device=device)).requires_grad_(False)
    check(warm(norm, norm.weight.data), normal(WIDTH, device=device))


def test_copies_have_their_own_weights_and_profilers_see_the_calls():
    x = normal(3, WIDTH)
    layer = warm(linear("cpu", dtype="int8"), x)
    for other in copy.deepcopy(layer), pickle.loads(pickle.dumps(layer)):
        other.bias.add_(1)
        assert not torch.equal(check(warm(other, x), x), check(layer, x))
    with torch.no_grad(), torch.profiler.profile() as profile:
        layer(x)
    assert any("quantkernels::gemm" in event.name for event in profile.events())


def test_like_layers_share_a_recording_and_keep_their_own_weights(device):
    x = normal(5, WIDTH, device=device)
    first = warm(linear(device, dtype="int8"), x)
    other = linear(device, dtype="int8")
    assert replays(other, x)
    assert not torch.equal(check(other, x), check(first, x))
    for unlike in linear(device), linear(device, dtype="int8", hadamard=True):
        check(unlike, x)
        check(first, x)


def test_ever_new_shapes_keep_few_recordings(monkeypatch):
    monkeypatch.setattr(replay, "_MOST_RECORDINGS", 8)
    layer = linear("cpu")
    for rows in range(100, 120):
        warm(layer, normal(rows, WIDTH))
    assert len(replay._recordings) <= 8


def test_threads_share_a_layer(device):
    inputs = [normal(3, WIDTH, device=device) for _ in range(200)]
    layer = warm(linear(device), inputs[0])
    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(torch.no_grad()(layer.forward), inputs))
    assert_identical(tuple(results), tuple(layer(x) for x in inputs))
