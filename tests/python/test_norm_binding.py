"""layer_norm and rms_norm against their formula in float64, and its gradients by autograd."""

import random

import pytest
import quantkernels as qk
import torch
from torch.utils.checkpoint import checkpoint
from torch_reference import assert_identical, relative_error

# A gradient's error includes the rounding of the stored sum and of the gradient itself.
BOUNDS = {torch.float64: 1e-13, torch.float32: 1e-5, torch.float16: 8e-4, torch.bfloat16: 6e-3}


def formula(norm, x, weight=None, bias=None, input_bias=None, residual=None, **options):
    def drop(values):
        return values * options["dropout_mask"] / (1 - options["dropout"])

    place = options.get("dropout_after", False) if "dropout" in options else None
    z = x if input_bias is None else x + input_bias
    z = drop(z) if place is False else z
    z = z if residual is None else z + residual
    centred = z - z.mean(-1, keepdim=True) if norm is qk.layer_norm else z
    eps = options.get("eps", 1e-5 if norm is qk.layer_norm else 1e-6)
    y = centred * (centred.square().mean(-1, keepdim=True) + eps).rsqrt()
    if weight is not None:
        y = y * (weight + options.get("zero_centered_weight", False))
    y = y if bias is None else y + bias
    return (drop(y) if place else y) * options.get("smoothing", 1), z


def seeded_mask(like, dropout, **counters):
    ones = torch.ones_like(like)
    return qk.rms_norm(ones, dropout=dropout, dropout_after=True, **counters) != 0


def random_form(choose, dtype, device):
    norm = choose([qk.layer_norm, qk.rms_norm])
    shape = (3, 11, choose([77, 256, 400]))
    tensors = {"x": torch.randn(shape, dtype=dtype, device=device)}
    for name in ["weight", "input_bias"] + ["bias"] * (norm is qk.layer_norm):
        if choose([True, True, False]):
            vector_type = choose([dtype, dtype if dtype is torch.float64 else torch.float32])
            tensors[name] = torch.randn(shape[-1], dtype=vector_type, device=device)
    if choose([True, False]):
        tensors["residual"] = torch.randn_like(tensors["x"])
    options = choose([{}, {"zero_centered_weight": True}]) | choose([{}, {"eps": 0.1}])
    options |= choose([{}, {"smoothing": torch.rand(shape[-1], device=device) + 0.5}])
    if choose([True, False]):
        options |= {"dropout": 0.25, "dropout_after": choose([True, False])}
        options |= choose(
            [{"dropout_seed": 5}, {"dropout_mask": torch.rand(shape, device=device) > 0.25}]
        )
    if choose([True, False]):
        options |= {"quantize_to": choose(["e4m3", "int8"]), "block": choose([None, 0, 128])}
    return norm, tensors, options


@pytest.mark.parametrize("dtype", BOUNDS, ids=str)
def test_random_forms_and_their_gradients(device, dtype):
    choose = random.Random(1).choice
    for _ in range(40):
        norm, tensors, options = random_form(choose, dtype, device)
        form = norm.__name__, list(tensors), list(options)
        trained = [name for name in tensors if choose([True, True, False])] or ["x"]
        for name in trained:
            tensors[name].requires_grad_()
        exact = {name: one.detach().double().requires_grad_() for name, one in tensors.items()}
        mask = (
            {"dropout_mask": seeded_mask(tensors["x"], 0.25, dropout_seed=5)}
            if "dropout_seed" in options
            else {}
        )
        want = formula(norm, **exact, **options, **mask)

        got = norm(**tensors, **options)
        got = list(got) if "residual" in tensors else [got]
        if "quantize_to" in options:
            assert relative_error(qk.dequantize(got[0]), want[0]) < 4e-2, form
            got[0] = got[0].proxy
        else:
            assert relative_error(got[0], want[0]) < BOUNDS[dtype] / 2, form
        assert all(relative_error(total, want[1]) < BOUNDS[dtype] / 2 for total in got[1:]), form

        incoming = [torch.randn_like(tensors["x"]) for _ in got]
        torch.autograd.backward(got, incoming)
        torch.autograd.backward(want[: len(got)], [one.double() for one in incoming])
        for name in trained:
            assert tensors[name].grad.dtype == tensors[name].dtype
            assert relative_error(tensors[name].grad, exact[name].grad) < BOUNDS[dtype], (
                name,
                form,
            )


@pytest.mark.parametrize("norm", [qk.layer_norm, qk.rms_norm])
def test_gradients_match_finite_differences(device, norm):
    def program(x, weight, input_bias, residual):
        return norm(
            x, weight, input_bias=input_bias, residual=residual, dropout=0.3, dropout_seed=1
        )

    shapes = (3, 9), (9,), (9,), (3, 9)
    inputs = [
        torch.randn(s, dtype=torch.float64, device=device, requires_grad=True) for s in shapes
    ]
    assert torch.autograd.gradcheck(program, inputs)


@pytest.mark.parametrize("quantize_to", ["e4m3", "int8"])
def test_a_quantised_result_passes_its_gradient_straight_through(device, quantize_to):
    x, dy = torch.randn(2, 5, 256, device=device)
    x.requires_grad_()
    (want,) = torch.autograd.grad(qk.rms_norm(x), x, dy)
    y = qk.rms_norm(x, quantize_to=quantize_to, block=128)
    assert_identical(torch.autograd.grad(qk.dequantize(y), x, dy, retain_graph=True)[0], want)
    with pytest.raises(NotImplementedError, match="unlike its proxy, has no backward"):
        (y.values.float() * y.scales[:, :1]).sum().backward()
    assert qk.rms_norm(x.detach(), quantize_to=quantize_to).proxy is None


def test_a_second_derivative_is_refused():
    x = torch.randn(2, 8, requires_grad=True)
    (dx,) = torch.autograd.grad(qk.layer_norm(x), x, torch.randn(2, 8), create_graph=True)
    with pytest.raises(NotImplementedError, match="norm_backward has no backward"):
        (dx.square().sum() + x.sum()).backward()


@pytest.mark.parametrize(
    "cast",
    [
        {},
        {"pow2": True},
        {"block": 0, "max_value": 200},
        {"block": 128, "scale_strides": (1, 9)},
        {"scale": 0.01},
    ],
    ids=str,
)
def test_quantises_as_quantize_does_and_feeds_gemm(device, cast):
    x, weights = torch.randn(9, 384, device=device), torch.randn(128, 384, device=device)
    amax = torch.full((), 1e9, device=device)
    # Whichever instance runs, this rstd is exactly 1.
    x, weight = x.sign(), torch.randn(384, device=device)
    got = qk.rms_norm(x, weight, 0.0, quantize_to="e4m3", amax_out=amax, **cast)
    want = qk.quantize(x * weight, "e4m3", **cast)
    assert_identical((got, amax), (want, weight.abs().max()))
    assert got.scales.stride() == want.scales.stride()
    b = qk.quantize(weights, "e4m3", block=(128, 128) if cast.get("block") else None)
    exact = qk.dequantize(got).double() @ qk.dequantize(b).double().T
    assert relative_error(qk.gemm(got, b, out_dtype="fp32"), exact) < 1e-3


def test_statistics_and_amax(device):
    x = torch.randn(2, 3, 100, device=device) + 2
    amax = torch.full((1,), 100.0, device=device)
    _, mean, rstd = qk.layer_norm(x, return_statistics=True, amax_out=amax, accumulate_amax=True)
    assert relative_error(mean, x.double().mean(-1)) < 1e-6 and amax.item() == 100
    assert relative_error(rstd, (x.double().var(-1, correction=0) + 1e-5).rsqrt()) < 1e-6


@pytest.mark.parametrize("is_compiled", [False, True], ids=["eager", "compiled"])
def test_in_place(device, is_compiled):
    def step(x, residual):
        return qk.rms_norm(x, residual=residual, inplace=True, quantize_to="e4m3")

    x, residual = torch.randn(2, 4, 64, device=device).bfloat16().unbind()
    residual = residual.clone()
    want = qk.rms_norm(x, residual=residual, quantize_to="e4m3")
    got = (torch.compile(step, fullgraph=True) if is_compiled else step)(x, residual)
    assert_identical((got[0], residual), want)
    assert got[1].data_ptr() == residual.data_ptr()


def test_views_and_empty_tensors(device):
    qkv = torch.randn(5, 3, 4, 32, device=device)
    for x in (qkv[:, 0], qkv.mT, qkv[0, 0, 0], qkv[:1].expand(4, -1, -1, -1)):
        assert relative_error(qk.layer_norm(x), formula(qk.layer_norm, x.double())[0]) < 1e-5
    weight = torch.ones(32, device=device, requires_grad=True)
    qk.rms_norm(qkv[:0], weight).sum().backward()
    assert weight.grad.tolist() == [0] * 32


def test_masks_follow_the_seed_and_the_offset(device):
    x = torch.empty(64, 1001, device=device)
    mask = seeded_mask(x, 0.2, dropout_seed=2**64 - 1, dropout_offset=7)
    assert mask.float().mean().item() == pytest.approx(0.8, abs=0.01)
    assert_identical(
        mask.cpu(), seeded_mask(x.cpu(), 0.2, dropout_seed=2**64 - 1, dropout_offset=7)
    )
    seed, offset = torch.tensor([-1, 7], device=device)
    assert_identical(seeded_mask(x, 0.2, dropout_seed=seed, dropout_offset=offset), mask)
    for other in (
        {"dropout_seed": seed, "dropout_offset": 8},
        {"dropout_seed": 0, "dropout_offset": 7},
        {},
    ):
        agreeing = (seeded_mask(x, 0.2, **other) == mask).float().mean().item()
        assert agreeing == pytest.approx(0.8**2 + 0.2**2, abs=0.01)


def training_step(norm, dropout=0.5, seed=3):
    """With dynamic shapes, the numbers that it closes over are symbols too."""

    def step(x, residual, weight):
        y, total = norm(x, weight, residual=residual, quantize_to="e4m3", block=0)
        return norm(
            qk.dequantize(y), weight, input_bias=weight, dropout=dropout, dropout_seed=seed
        ), total

    return step


def results_and_gradients(program, device, rows=6):
    torch.manual_seed(rows)
    shapes = (rows, 40), (rows, 40), (40,)
    inputs = [torch.randn(shape, device=device, requires_grad=True) for shape in shapes]
    results = program(*inputs)
    return results, torch.autograd.grad(results, inputs, [one.detach() + 1 for one in results])


@pytest.mark.parametrize(
    ("norm", "backend"), [(qk.layer_norm, "aot_eager"), (qk.rms_norm, "inductor")]
)
def test_training_compiles(device, norm, backend):
    torch.compiler.reset()
    step = training_step(norm)
    compiled = torch.compile(step, fullgraph=True, dynamic=True, backend=backend)
    torch.testing.assert_close(
        results_and_gradients(compiled, device), results_and_gradients(step, device)
    )
    with torch.compiler.set_stance("fail_on_recompile"):
        results_and_gradients(compiled, device, rows=9)


@pytest.mark.parametrize("quantize_to", [None, "e4m3"])
def test_a_norm_whose_input_is_the_graphs_own_compiles(device, quantize_to):
    def step(x):
        y = qk.rms_norm(x, quantize_to=quantize_to)
        return y if quantize_to is None else qk.dequantize(y)

    torch.compiler.reset()
    x = torch.randn(5, 32, device=device, requires_grad=True)
    got, want = (
        torch.autograd.grad(function(x)[:, 0].sum(), x)
        for function in (torch.compile(step, fullgraph=True), step)
    )
    assert_identical(got, want)


def test_checkpointing_repeats_a_drawn_mask(device):
    def step(x, residual, weight):
        return qk.layer_norm(x, weight, residual=residual, dropout=0.5)

    got = results_and_gradients(lambda *args: checkpoint(step, *args, use_reentrant=False), device)
    assert_identical(got, results_and_gradients(step, device))


def test_a_graph_replays_training_with_a_new_offset(gpu):
    x, weight = torch.randn(8, 512, device=gpu), torch.randn(512, device=gpu)

    def step(offset):
        inputs = x.detach().requires_grad_(), weight.detach().requires_grad_()
        y = qk.layer_norm(*inputs, dropout=0.5, dropout_seed=1, dropout_offset=offset)
        offset += 1
        return y.detach(), torch.autograd.grad(y, inputs, x)

    offset = torch.tensor(0, device=gpu)
    step(0)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        outputs = step(offset)
    for replay in range(3):
        graph.replay()
        assert_identical(outputs, step(replay))


X = torch.ones(2, 256)
TRAINED = torch.ones(256, requires_grad=True)


@pytest.mark.parametrize(
    ("options", "kind", "words"),
    [
        ({"weight": X[0, :5]}, ValueError, r"weight has shape \[5\]"),
        ({"weight": (256,)}, ValueError, "rms_norm: weight is of type tuple"),
        ({"residual": X.half()}, NotImplementedError, "residual is fp16, but input is fp32"),
        ({"eps": -1.0}, ValueError, "eps is -1"),
        ({"block": 128}, ValueError, "block is set, but quantize_to is not"),
        ({"quantize_to": "fp16"}, ValueError, "quantize_to is 'fp16'"),
        ({"quantize_to": "hif8", "block": 0}, NotImplementedError, "output is hif8"),
        ({"quantize_to": "e4m3", "block": 32}, NotImplementedError, "0 or 128 along the last"),
        ({"quantize_to": "e4m3", "block": (1, 1, 0)}, ValueError, "rms_norm: block is"),
        ({"inplace": True}, ValueError, "residual is missing"),
        ({"inplace": True, "residual": X + 1, "weight": TRAINED}, ValueError, "requires grad"),
        ({"smoothing": TRAINED}, NotImplementedError, "smoothing requires grad"),
        ({"dropout": 2}, ValueError, "dropout is 2.0; use 0 to 1"),
        ({"dropout": 0.1, "dropout_seed": -1}, ValueError, "dropout_seed is -1"),
        ({"dropout_mask": X}, ValueError, "dropout_mask is torch.float32"),
    ],
)
def test_refusals(options, kind, words):
    with pytest.raises(kind, match=words):
        qk.rms_norm(X, **options)


def test_a_function_sends_its_gradient_to_the_proxy():
    class Linear(torch.autograd.Function):
        @staticmethod
        def forward(ctx, proxy, weight, x8):
            ctx.save_for_backward(weight)
            ctx.x8 = x8
            return qk.gemm(x8, qk.quantize(weight, "e4m3", block=(128, 128)))

        @staticmethod
        def backward(ctx, dy):
            (weight,) = ctx.saved_tensors
            return dy @ weight, dy.T @ qk.dequantize(ctx.x8, dy.dtype), None

    x, weight = (torch.randn(128, 256).bfloat16().requires_grad_() for _ in range(2))
    dy = torch.randn(128, 128).bfloat16()
    x8 = qk.rms_norm(x, quantize_to="e4m3", block=128)
    dx, dweight = torch.autograd.grad(Linear.apply(x8.proxy, weight, x8), (x, weight), dy)
    want = torch.autograd.grad(qk.rms_norm(x) @ weight.T, (x, weight), dy)
    assert (
        relative_error(dx, want[0].double()) < 6e-3
        and relative_error(dweight, want[1].double()) < 4e-2
    )
