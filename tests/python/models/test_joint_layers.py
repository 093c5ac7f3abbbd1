"""Q, K and V from one GEMM, and gate and up from another, give what the layers do one by one."""

import copy
import io
import pickle

import pytest
import quantkernels as qk
import torch
from quantkernels._ops import joint_gemm
from quantkernels.nn._joint import joint_product
from safetensors.torch import load_model, save_model
from tiny_models import LLAMA, batch, huggingface, logits, quantized, tiny, transformers
from torch_reference import assert_identical, real, relative_error

WIDE = {"hidden_size": 128, "intermediate_size": 256, "head_dim": 64}
RECIPES = {
    "e4m3": {},
    "blocks": {"scale_mode": "block"},
    "int8": {"dtype": "int8"},
    "int8 weights": {"dtype": "int8", "weight_only": True},
    "int4": {"dtype": "int4"},
    "W4A8": {"dtype": "int4", "activations": "int8"},
    "mxfp4": {"dtype": "mxfp4"},
    "mxfp8": {"dtype": "mxfp8"},
}
DENSE = "llama mistral qwen2 qwen3 gemma gemma2 gemma3_text granite smollm3"
MOE = "mixtral qwen2_moe qwen3_moe granitemoe gpt_oss"


def llama(device="cpu", **recipe):
    return quantized(tiny("llama", device, attention_bias=True, mlp_bias=True, **WIDE), **recipe)


def one_by_one(model):
    """A layer that has a hook must be called, and so is left out of joint calls."""
    model = copy.deepcopy(model)
    for module in model.modules():
        if isinstance(module, qk.nn.Linear):
            module.register_forward_hook(lambda *_: None)
    return model


@torch.no_grad()
def gemms(module, *inputs, **keywords):
    with torch.profiler.profile() as profile:
        module(*inputs, **keywords)
    return sum(event.name == "quantkernels::gemm" for event in profile.events())


def is_joined(model):
    block = model.model.layers[0]
    attention, mlp = block.self_attn, block.mlp
    groups = (attention.q_proj, attention.k_proj, attention.v_proj), (mlp.gate_proj, mlp.up_proj)
    return all(
        joint_gemm.lie_end_to_end([getattr(layer, name) for layer in group])
        for group in groups
        for name in ("weight_values", "weight_scales", "bias")
    )


@pytest.mark.parametrize("recipe", RECIPES)
@torch.no_grad()
def test_both_products_are_those_of_the_dequantised_weights(recipe, device):
    block = llama(device, **RECIPES[recipe]).model.layers[0]
    attention, mlp, seen = block.self_attn, block.mlp, []
    mlp.down_proj.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))

    def product(layer, x):
        narrow = layer.narrowed(x, torch.float32)
        a = qk.dequantize(narrow) if isinstance(narrow, qk.Quantized) else narrow
        return real(a) @ real(qk.dequantize(layer.quantized_weight)).T + real(layer.bias)

    for _ in range(3):  # The last replays.
        x = torch.randn(5, 128, device=device)
        mlp(x)
        want = torch.nn.functional.silu(product(mlp.gate_proj, x)) * product(mlp.up_proj, x)
        assert relative_error(seen[-1], want) < 8e-3
        layers = attention.joint_layers()
        want = torch.cat([product(layer, x) for layer in layers], 1)
        assert relative_error(joint_product(layers, x), want) < 4e-3


@pytest.mark.parametrize("kind", [*DENSE.split(), *MOE.split()])
def test_known_blocks_save_gemms_and_keep_their_logits(kind, device):
    experts = {"num_experts": 4, "moe_intermediate_size": 64, "shared_expert_intermediate_size": 64}
    original = tiny(kind, device, **LLAMA | (experts if kind == "qwen2_moe" else {}))
    model, inputs = quantized(original, "int8"), batch("left")
    apart, ids = one_by_one(model), inputs["input_ids"].to(device)
    has_mlp = kind in DENSE.split() or kind == "qwen2_moe"
    assert gemms(apart, ids) - gemms(model, ids) == 2 * (3 if has_mlp else 2)
    want = logits(original, inputs)
    assert relative_error(logits(model, inputs), want) < 1.5 * relative_error(
        logits(apart, inputs), want
    )


def test_an_mlp_is_recognised_by_what_it_computes():
    x = torch.randn(2, 3, 64)
    for activation, count in ("gelu", 2), ("gelu_pytorch_tanh", 2), ("relu", 3):
        mlp = quantized(tiny("olmo2", hidden_act=activation)).model.layers[0].mlp
        assert gemms(mlp, x) == count
        assert isinstance(mlp, transformers.models.olmo2.modeling_olmo2.Olmo2MLP)
    mlp = quantized(tiny("llama"), weight_only=True).model.layers[0].mlp
    mlp.act_fn = torch.nn.Tanh()
    with torch.no_grad():
        assert torch.equal(mlp(x), mlp.down_proj(mlp.gate_proj(x).tanh() * mlp.up_proj(x)))


@pytest.mark.parametrize(
    "recipe", [{"scale_mode": "tensor"}, {"dtype": "nvfp4"}, {"scale_mode": "block"}], ids=str
)
def test_layers_whose_scales_would_span_two_run_one_by_one(recipe):
    model, inputs = quantized(tiny("llama"), **recipe), batch(None)
    assert torch.equal(logits(model, inputs), logits(one_by_one(model), inputs))
    assert gemms(model, inputs["input_ids"]) == 14


def test_hooks_and_gradients_see_each_layer():
    model, ids, seen = llama(), batch(None)["input_ids"], []
    block = model.model.layers[0]
    parts = block.self_attn.k_proj, block.mlp.act_fn
    with torch.no_grad():
        for _ in range(3):
            model(ids)
        with torch.nn.modules.module.register_module_forward_hook(lambda m, *_: seen.append(m)):
            model(ids)
        assert {*parts} <= {*seen}
        seen.clear()
        for part in parts:
            part.register_forward_hook(lambda module, *_: seen.append(module))
        model(ids)
    assert seen == [*parts]
    gradients = [
        torch.autograd.grad(each(ids).logits.sum(), each.model.embed_tokens.weight)[0]
        for each in (model, one_by_one(model))
    ]
    assert torch.equal(*gradients)


def reloaded(model):
    saved = io.BytesIO()
    torch.save(model, saved)
    return torch.load(io.BytesIO(saved.getvalue()), weights_only=False)


def assigned(model):
    state = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    model.load_state_dict(state, assign=True)
    return model


def materialised(model):
    state = {name: buffer.clone() for name, buffer in model.named_buffers()}
    parameters = copy.deepcopy(model.state_dict())
    model.to("meta").to_empty(device="cpu").load_state_dict(parameters)
    for name, buffer in model.named_buffers():
        buffer.copy_(state[name])
    return model


@pytest.mark.parametrize(
    "move",
    [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m)), reloaded, assigned, materialised],
)
def test_a_model_that_is_moved_or_copied_stays_joined(move):
    model, inputs = llama(dtype="int4"), batch(None)
    want = logits(model, inputs)
    moved = move(model)
    assert is_joined(moved) and torch.equal(logits(moved, inputs), want)
    assert is_joined(moved.bfloat16())


def test_a_gpus_mlp_is_fused_only_for_few_tokens_and_exports_for_any(gpu):
    mlp = llama(gpu).model.layers[0].mlp
    few, many = (torch.randn(tokens, 128, device=gpu) for tokens in (512, 513))
    assert (gemms(mlp, few), gemms(mlp, many)) == (2, 3)
    with torch.no_grad():
        shapes = torch.export.ShapesCollection()
        shapes[few] = {0: torch.export.Dim("tokens")}
        program = torch.export.export(mlp, (few,), dynamic_shapes=shapes).module()
        assert torch.equal(program(many), mlp(many))


def test_a_model_that_changes_device_stays_joined(gpu):
    assert is_joined(llama().to(gpu))


@pytest.mark.parametrize("compiled", [False, True])
@torch.no_grad()
def test_every_change_to_one_layer_is_seen(compiled):
    mlp, x = llama(dtype="int8", weight_only=True).model.layers[0].mlp, torch.randn(3, 128)
    run, up = (
        torch.compile(mlp, fullgraph=True, backend="aot_eager") if compiled else mlp,
        mlp.up_proj,
    )
    for change in (
        lambda: None,
        lambda: up.weight_scales.mul_(2),
        lambda: up.state_dict()["bias"].add_(1),
        lambda: setattr(up.weight_values, "data", up.weight_values.flip(0)),
        lambda: setattr(up, "bias", None),
        lambda: setattr(mlp, "up_proj", torch.nn.Linear(128, 256)),
    ):
        change()
        want = mlp.down_proj(mlp.act_fn(mlp.gate_proj(x)) * mlp.up_proj(x))
        for _ in range(3):
            assert relative_error(run(x), real(want)) < 4e-3


@pytest.mark.parametrize("recipe", ["int8", "int4", "mxfp8"])
@torch.no_grad()
def test_compiled_code_copies_no_weight(recipe, device, monkeypatch):
    mlp, x = (
        llama(device, **RECIPES[recipe]).model.layers[0].mlp,
        torch.randn(3, 128, device=device),
    )
    want, compiled, answers = mlp(x), torch.compile(mlp, fullgraph=True), []
    compiled(x)
    ask = joint_gemm.lie_end_to_end
    monkeypatch.setattr(
        joint_gemm, "lie_end_to_end", lambda p: answers.append(ask(p)) or answers[-1]
    )
    assert torch.equal(compiled(x), want)
    assert answers and all(answers)


def test_a_state_dict_holds_each_layer_apart(tmp_path):
    model, other, inputs = llama(), llama(), batch(None)
    layer = model.model.layers[0].self_attn.k_proj
    for tensor in layer.state_dict().values():
        assert tensor.untyped_storage().nbytes() == tensor.nbytes
    layer.weight_scales.mul_(3)
    save_model(model, tmp_path / "model.safetensors")
    load_model(other, tmp_path / "model.safetensors")
    assert is_joined(other) and torch.equal(logits(other, inputs), logits(model, inputs))


def test_a_state_dict_follows_the_model_into_shared_memory():
    model = llama()
    state, want = model.state_dict(), copy.deepcopy(model.state_dict())
    model.share_memory()
    assert_identical(tuple(state.values()), tuple(want.values()))
    assert all(tensor.is_shared() for tensor in state.values())


def test_assigning_a_state_dict_shares_the_weights_and_a_pickle_holds_them_once():
    model, other = llama(), llama()
    other.load_state_dict(model.state_dict(), assign=True)
    for ours, theirs in zip(model.state_dict().values(), other.state_dict().values(), strict=True):
        assert ours.data_ptr() == theirs.data_ptr()
    mlp = model.model.layers[0].mlp
    assert len(pickle.dumps(mlp)) < 1.2 * sum(tensor.nbytes for tensor in mlp.buffers())


def test_merging_a_lora_frees_the_adapted_layers_codes():
    peft = pytest.importorskip("peft")
    model = huggingface.add_lora(llama(), peft.LoraConfig(target_modules=["q_proj"]))
    attention = model.get_base_model().model.layers[0].self_attn
    joined = attention.k_proj.weight_values.data_ptr(), attention.q_proj.base_layer.bias.data_ptr()
    huggingface.merge_lora(model)
    assert not {attention.k_proj.weight_values.data_ptr(), attention.q_proj.bias.data_ptr()} & {
        *joined
    }


def test_reentrant_checkpointing_recomputes_the_same_bits():
    model, ids = llama(dtype="int8").bfloat16().train(), batch(None)["input_ids"]

    def gradient():
        model.zero_grad()
        model(ids, labels=ids, use_cache=False).loss.backward()
        return model.model.embed_tokens.weight.grad

    want = gradient()
    model.gradient_checkpointing_enable({"use_reentrant": True})
    assert torch.equal(gradient(), want)


@torch.no_grad()
def test_an_mlp_still_takes_its_keyword_and_a_parameter_and_refuses_a_tangent():
    mlp, x = llama(weight_only=True).model.layers[0].mlp, torch.randn(3, 128)
    want = mlp(x)
    assert relative_error(mlp(x=x), real(want)) < 4e-3
    with pytest.raises(NotImplementedError, match="no forward derivative"):
        torch.func.jvp(mlp, (x,), (x,))
    mlp.up_proj.bias = torch.nn.Parameter(mlp.up_proj.bias)
    assert relative_error(mlp.bfloat16()(x.bfloat16()), real(want)) < 1e-2
