"""The operations as PyTorch sees them: checked, traced, compiled and differentiated."""

import io

import pytest
import quantkernels as qk
import torch
from torch.autograd import forward_ad
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode
from torch_reference import TOKEN_BLOCK, assert_identical


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def attend(x):
    q = qk.quantize(x, "e4m3", block=TOKEN_BLOCK)
    return qk.attention(q, q, qk.quantize(x, "e4m3"), causal=True, return_lse=True)


def attend_packed(x):
    tokens = x.flatten(0, 1)
    starts = torch.arange(3, dtype=torch.int32, device=x.device) * x.shape[1]
    q = qk.quantize(tokens, "e4m3", block=(128, 1, 0), cu_seqlens=starts)
    v = qk.quantize(tokens, "e4m3", block=(1, 1, 0))
    sinks = x[0, 0, :, 0].float()
    options = {"max_seqlen_q": x.shape[1], "window": (x.shape[1] // 2, 0), "sinks": sinks}
    return qk.attention(q, q, v, out_dtype="e4m3", out_scale=0.1, return_lse=True, **options)


def decode(x):
    cache = qk.quantize(x, "int8", block=(1, 1, 1, 0))
    pages = torch.arange(2, device=x.device)
    where = {"page_table": pages.expand(2, 2), "kv_lengths": (pages + 1) * x.shape[1] - 3}
    out = torch.empty_like(x[:, :1], dtype=torch.float8_e4m3fn)
    return qk.attention(x[:, :1], cache, cache, softcap=5.0, out=out, **where)


def round_trip_packed(x):
    tokens = x.flatten(0, 1)
    starts = torch.arange(3, device=x.device) * x.shape[1]
    return qk.dequantize(qk.quantize(tokens, "hif8", block=(128, 1, 0), cu_seqlens=starts), "bf16")


def delayed_step(x):
    history, multipliers = torch.zeros(2, 4, device=x.device), torch.ones(2, device=x.device)
    results = qk.quant_max_with_transpose(x, multipliers[1], "e5m2", amax_out=history[1, 0])
    qk.update_multipliers(history, multipliers, "e5m2")
    return results[:2], history, multipliers


def experts(x):
    tokens = qk.quantize(x[0, :, 0], "e4m3", block=128)
    weights = qk.quantize(x[:, :16, 1], "e4m3", block=(128, 128))
    offsets = torch.arange(3, device=x.device) * 50
    out = qk.gemm(tokens, weights, bias=x[0, 0, 0, :16], group_offsets=offsets)
    return qk.gemm(tokens, weights, group_offsets=offsets, out=out, accumulate=True)


def moe_layer(x):
    tokens, gate_up = x[0, :, 0], qk.quantize(x[:, :32, 1], "int4", block=32, asymmetric=True)
    routing = qk.route(tokens[:, :2], 1, scoring="sigmoid", bias=tokens[0, :2], scale=2.0)
    return routing, qk.moe(tokens, gate_up, x[:, :16, 0].mT, *routing, down_bias=x[:, 0, 0])


def gated_mlp(x):
    options = {"activation": "silu", "gate": "first", "out_dtype": "e4m3", "out_block": (1, 128)}
    hidden = qk.gemm(x[:, :, 0], x[0, :32, 1], **options)
    down = qk.quantize(x[1, :8, 1, :16], "e4m3")
    return hidden, qk.gemm(hidden, down, out_dtype="int8", out_scale=16.0)


# Each takes bf16 [2, tokens, heads, 64].
PROGRAMS = {
    "attend": attend,
    "attend in bf16": lambda x: qk.attention(x, x, x, softmax_scale=0.1),
    "attend packed": attend_packed,
    "decode": decode,
    "gemm": lambda x: qk.gemm(x[:, :, 0], x[0, :, 1], out_dtype="fp32"),
    "experts": experts,
    "MoE layer": moe_layer,
    "gated MLP": gated_mlp,
    "packed": round_trip_packed,
    "given scale": lambda x: qk.quantize(x, "e4m3fnuz", scale=0.5, activation="silu", up=x),
    "strided scales": lambda x: qk.quantize(
        x[0, :, 0], "int8", block=32, scale_strides=(1, x.shape[1])
    ),
    "transposed": lambda x: qk.quantize_with_transpose(x, "e4m3", block=(1, 32), pow2=True),
    "shared scales": lambda x: qk.quantize_with_transpose(x, "e4m3", max_value=100),
    "quant_max": lambda x: qk.quant_max(x, 3.0, "e4m3"),
    "delayed step": delayed_step,
    "layer norm": lambda x: qk.layer_norm(
        x, x[0, 0, 0], dropout=0.5, dropout_seed=1, return_statistics=True
    ),
    "fused norm": lambda x: qk.rms_norm(x, residual=x, quantize_to="e4m3", block=0),
    "norm per tensor": lambda x: qk.rms_norm(x, quantize_to="int8"),
}
every_program = pytest.mark.parametrize("program", PROGRAMS.values(), ids=PROGRAMS)


def sample(device, tokens=130):
    return torch.randn(2, tokens, 3, 64, device=device).bfloat16()


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator.namespace == "quantkernels":
            self.calls.append((operator, args))
        return operator(*args, **(kwargs or {}))


def as_codes(tensor):
    return tensor.view(torch.uint8) if tensor.dtype == torch.float8_e4m3fn else tensor


@every_program
def test_opcheck(device, program):
    x = sample(device)
    with Recorder() as recorder:
        dispatched = program(x)
    assert_identical(dispatched, program(x))
    assert recorder.calls
    for operator, args in recorder.calls:
        # opcheck cannot compare FP8 tensors, and operators take their codes too.
        codes = pytree.tree_map_only(torch.Tensor, as_codes, args)
        torch.library.opcheck(operator, codes)


@every_program
def test_one_trace_serves_every_length(program):
    compiled = torch.compile(program, fullgraph=True, dynamic=True, backend="aot_eager")
    x = sample("cpu", 130)
    assert_identical(compiled(x), program(x))
    with torch.compiler.set_stance("fail_on_recompile"):
        x = sample("cpu", 400)
        assert_identical(compiled(x), program(x))


def test_inductor(device):
    def everything(x):
        return [program(x) for program in PROGRAMS.values()]

    x = sample(device)
    assert_identical(torch.compile(everything, fullgraph=True)(x), everything(x))


def test_quantized_enters_and_is_made_in_a_graph(device):
    def program(q, codes, scales):
        k = qk.Quantized(codes, scales, TOKEN_BLOCK, "e4m3")
        return qk.attention(q, k, k.values), k

    q = qk.quantize(sample(device), "e4m3", block=TOKEN_BLOCK)
    args = q, q.values.view(torch.uint8).clone(), q.scales * 2
    assert_identical(torch.compile(program, fullgraph=True)(*args), program(*args))


def test_compiled_code_writes_the_callers_tensors(device):
    def step(x, history, multipliers):
        values, _ = qk.quant_max(
            x, multipliers[0], "e4m3", amax_out=history[0, 0], accumulate_amax=True
        )
        qk.update_multipliers(history, multipliers, "e4m3")
        return values, history, multipliers

    def run(function):
        state = torch.zeros(2, 4, device=device), torch.ones(2, device=device)
        return [function(x * size, *state)[0] for size in (1, 2)], state

    x = sample(device)
    assert_identical(run(torch.compile(step, fullgraph=True)), run(step))


def test_export():
    class Model(torch.nn.Module):
        def forward(self, x, k):
            return qk.attention(qk.quantize(x, "e4m3"), k, k)

    args = sample("cpu"), qk.quantize(sample("cpu"), "e4m3", block=TOKEN_BLOCK)
    file = io.BytesIO()
    torch.export.save(torch.export.export(Model(), args), file)
    file.seek(0)
    assert_identical(torch.export.load(file).module()(*args), Model()(*args))


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("name", ["attention", "rms_norm", "gemm", "Linear", "FP8Linear"])
def test_an_exported_program_refuses_a_gradient_instead_of_dropping_it(name, strict):
    class Residual(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.randn(32, 32))
            self.branch = {
                "attention": lambda: lambda h: qk.attention(*[h[None, :, None]] * 3)[0, :, 0],
                "rms_norm": lambda: qk.rms_norm,
                "gemm": lambda: lambda h: qk.gemm(h, h),
                "Linear": lambda: qk.nn.Linear(torch.randn(32, 32)),
                "FP8Linear": lambda: qk.nn.FP8Linear(torch.randn(32, 32)),
            }[name]()

        def forward(self, x):
            hidden = x @ self.weight
            return hidden + self.branch(hidden)

    model, x = Residual(), torch.randn(32, 32)
    program = torch.export.export(model, (x,), strict=strict)
    assert_identical(program.run_decompositions().module()(x), model(x))
    out = program.module()(x)
    assert_identical(out, model(x))
    with pytest.raises(NotImplementedError, match="has no backward"):
        out.sum().backward()


@every_program
def test_meta_tensors_give_the_shapes(program):
    def shapes(device):
        return pytree.tree_map(
            lambda t: (t.shape, t.stride(), t.dtype), [*pytree.tree_leaves(program(sample(device)))]
        )

    assert shapes("meta") == shapes("cpu")


@every_program
def test_inference_mode(program):
    x = sample("cpu")
    with torch.inference_mode():
        got = program(x.clone())
    assert_identical(got, program(x))


def test_autograd_notices_a_written_tensor():
    amax = torch.ones(())
    product = torch.ones((), requires_grad=True) * amax
    qk.quant_max(torch.randn(4), 1.0, "e4m3", amax_out=amax)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.backward()


LOSSES = {
    "attention": lambda x: qk.attention(x, *[qk.quantize(x.detach(), "e4m3")] * 2),
    "dequantize": lambda x: qk.dequantize(qk.quantize(x, "int8", scale=0.5)),
    "quantize": lambda x: qk.quantize(x, "e4m3").values.float(),
    "quant_max": lambda x: qk.quant_max(x, 1.0, "e4m3")[0].float(),
}


@pytest.mark.parametrize("is_compiled", [False, True], ids=["eager", "compiled"])
@pytest.mark.parametrize("operation", LOSSES)
def test_forward_runs_and_backward_is_refused(operation, is_compiled):
    def program(x):
        return LOSSES[operation](x).add_(x)  # Alone, the second path would give a gradient.

    x = sample("cpu", 5).requires_grad_()
    function = (
        torch.compile(program, fullgraph=True, backend="aot_eager") if is_compiled else program
    )
    out = function(x)
    assert_identical(out, program(x.detach()))
    with pytest.raises(NotImplementedError, match=rf"^{operation}( with .*)? has no backward"):
        out.sum().backward()


@pytest.mark.parametrize(
    "to_int8",
    [
        lambda x: qk.attention(x, x, x, out_dtype="int8", out_scale=0.1),
        lambda x: qk.quantize_heads(x, "int8", scale=0.1),
        lambda x: qk.quantize_with_transpose(x, "int8", scale=0.1)[1],
    ],
    ids=["attention", "quantize_heads", "transposed"],
)
def test_integer_values_do_not_lose_a_gradient_unnoticed(to_int8):
    x = sample("cpu", 5).requires_grad_()
    with pytest.raises(NotImplementedError, match="has no backward"):
        (qk.dequantize(to_int8(x)).sum() + x.sum()).backward()


def test_an_operator_called_directly_refuses_too():
    args = torch.ones(3, dtype=torch.uint8), torch.ones(1, requires_grad=True), [0], "int8"
    out = torch.empty(3)
    torch.ops.quantkernels.dequantize(*args, None, None, None, False, out, None)
    with pytest.raises(NotImplementedError, match="dequantize has no backward"):
        out.sum().backward()


def test_function_transforms_give_the_gradient_or_refuse():
    def loss(q, k, v):
        return qk.attention(q, k, v).sum()

    x = sample("cpu", 5)
    leaves = [x.clone().requires_grad_() for _ in range(3)]
    want = torch.autograd.grad(loss(*leaves), leaves)
    assert_identical(torch.func.grad(loss, (0, 1, 2))(x, x, x), want)
    with pytest.raises(NotImplementedError, match="gemm has no backward"):
        torch.func.grad(lambda x: qk.gemm(x[0, 0], x[0, 1]).sum())(x)
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="no forward derivative"):
        qk.attention(x, forward_ad.make_dual(x, x), x)


def test_a_function_may_supply_the_backward():
    class StraightThrough(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return qk.dequantize(qk.quantize(x, "e4m3"))

        @staticmethod
        def backward(ctx, gradient):
            return gradient

    x = torch.randn(4, requires_grad=True)
    StraightThrough.apply(x).sum().backward()
    assert x.grad.tolist() == [1] * 4
