"""quantize_model's recipes, on dense models, experts and plain modules."""

import copy

import pytest
import quantkernels as qk
import torch
from tiny_models import MOE, batch, huggingface, layer_bytes, logits, quantized, tiny
from torch_reference import real, relative_error


def with_weights_of(model, original):
    """The original, computing in its own way with what the quantised linear layers hold."""
    original = copy.deepcopy(original)
    for name, layer in model.named_modules():
        if isinstance(layer, qk.nn.Linear):
            original.get_submodule(name).weight.data = layer.weight.clone()
    return original


@pytest.mark.parametrize(
    ("dtype", "share"),
    [("int4", 0.16), ("mxfp4", 0.14), ("nvfp4", 0.15), ("mxfp8", 0.27), ("int8", 0.27)],
)
def test_weight_only_changes_only_the_weights(dtype, share, device):
    original, inputs = tiny("llama", device), batch("left")
    model = quantized(original, dtype.upper(), weight_only=True)
    want = logits(with_weights_of(model, original), inputs)
    assert relative_error(logits(model, inputs), want) < 1e-2
    assert layer_bytes(model) < share * layer_bytes(original)


def test_int4_is_weight_only_in_asymmetric_blocks_of_32():
    layer = quantized(tiny("llama"), "int4").model.layers[0].mlp.up_proj
    assert layer.activations is None and layer.quantized_weight.block == (1, 32)
    assert layer.quantized_weight.zero_points is not None


def test_int8_is_rotated_in_the_norms_and_where_k_allows(device):
    model, inputs = quantized(tiny("llama", device, intermediate_size=72), "int8"), batch(None)
    block = model.model.layers[0]
    assert block.post_attention_layernorm.hadamard == block.mlp.up_proj.hadamard == 64
    assert block.mlp.down_proj.hadamard is None
    fused = logits(model, inputs)
    block.input_layernorm.quantize_to = block.post_attention_layernorm.quantize_to = None
    # A GPU's rotating norm is another instance, which sums a row in another order.
    assert relative_error(logits(model, inputs), fused.double()) <= (
        1e-5 if device.type == "cuda" else 0
    )


@pytest.mark.parametrize("scale_mode", ["tensor", "block"])
def test_int8_with_coarser_scales_is_rotated_only_on_request(scale_mode):
    for hadamard, order in (None, None), (True, 64):
        model = quantized(tiny("llama"), "int8", scale_mode=scale_mode, hadamard=hadamard)
        assert model.model.layers[0].mlp.up_proj.hadamard == order


@pytest.mark.parametrize("hadamard", [False, True])
def test_the_norms_follow_a_state_dicts_rotation(hadamard):
    saved, inputs = quantized(tiny("llama"), "int8", hadamard=hadamard), batch(None)
    model = quantized(tiny("llama"), "int8", hadamard=not hadamard)
    model.load_state_dict(saved.state_dict())
    assert torch.equal(logits(model, inputs), logits(saved, inputs))


def test_a_skipped_layer_loads_a_rotated_weight():
    original = tiny("llama")
    model = quantized(original, "int8", skip="down_proj")
    model.load_state_dict(quantized(original, "int8").state_dict())
    got, want = (each.model.layers[0].mlp.down_proj.weight for each in (model, original))
    assert 0 < relative_error(got, real(want)) < 1e-2


@pytest.mark.parametrize(
    ("options", "bound"),
    [
        ({"dtype": "int4"}, 1e-2),
        ({"dtype": "nvfp4"}, 1e-2),
        ({"dtype": "int8"}, 2e-2),
        ({"scale_mode": "block"}, 6e-2),
        ({"scale_mode": "tensor"}, 6e-2),
    ],
    ids=str,
)
@pytest.mark.parametrize("kind", MOE)
@torch.no_grad()
def test_experts_compute_what_transformers_does_with_their_weights(kind, options, bound, device):
    original = tiny(kind, device)
    name = next(name for name, _ in original.named_modules() if name.endswith(".experts"))
    ours, theirs = quantized(original, **options).get_submodule(name), original.get_submodule(name)
    for stack, layer in (theirs.gate_up_proj, ours.gate_up), (theirs.down_proj, ours.down):
        stack.copy_(layer.dequantized().mT if theirs.is_transposed else layer.dequantized())
    x, weights = torch.randn(19, 64, device=device) * 3, torch.rand(19, 2, device=device)
    ids = torch.rand(19, ours.num_experts, device=device).topk(2).indices
    assert relative_error(ours(x, ids, weights), real(theirs(x, ids, weights))) < bound
    assert ours(x[:0], ids[:0], weights[:0]).shape == (0, 64)

    # Expert parallelism marks another rank's expert with an id past the last.
    want = ours(x, ids, weights * torch.tensor([1, 0], device=device))
    ids[:, 1] = ours.num_experts
    assert relative_error(ours(x, ids, weights), real(want)) < 1e-3


@pytest.mark.parametrize("kind", ["mixtral", "qwen3_moe"])
def test_experts_are_quantised_too(kind):
    model = tiny(kind).bfloat16()
    assert layer_bytes(quantized(model)) < 0.55 * layer_bytes(model)


@torch.no_grad()
def test_experts_compile_whole():
    experts = quantized(tiny("mixtral"), "int8").model.layers[0].mlp.experts
    inputs = torch.randn(5, 64), torch.randint(4, (5, 2)), torch.rand(5, 2)
    compiled = torch.compile(experts, fullgraph=True, backend="eager")
    assert torch.equal(compiled(*inputs), experts(*inputs))


def test_experts_with_an_activation_that_gemm_lacks_are_kept():
    report = huggingface.quantize_model(tiny("mixtral", hidden_act="relu"))
    assert len(report.kept["stacked experts"].names) == 2


@pytest.mark.parametrize("kind", ["mixtral", "gpt_oss"])
def test_experts_that_were_saved_unquantised_come_back_so(kind):
    saved, inputs = quantized(tiny(kind), skip="experts"), batch(None)
    model = copy.deepcopy(quantized(tiny(kind)))
    model.load_state_dict(saved.state_dict())
    assert torch.equal(logits(model, inputs), logits(saved, inputs))


@torch.no_grad()
def test_a_plain_module_is_quantised_but_for_an_odd_k_in_4_bits(device):
    layers = torch.nn.Linear(33, 64), torch.nn.LayerNorm(64), torch.nn.Linear(64, 16)
    original, x = torch.nn.Sequential(*layers).to(device), torch.randn(7, 33, device=device)
    model = quantized(original, "int4")
    assert list(map(type, model)) == [torch.nn.Linear, qk.nn.LayerNorm, qk.nn.Linear]
    assert relative_error(model(x), real(with_weights_of(model, original)(x))) < 4e-3
    with pytest.raises(ValueError, match="attention=True needs a transformers model"):
        quantized(original, attention=True)


def test_a_pair_of_types_that_gemm_lacks_changes_nothing():
    model = tiny("llama")
    before = repr(model)
    with pytest.raises((ValueError, NotImplementedError), match="int8"):
        huggingface.quantize_model(model, "e4m3", activations="int8")
    assert repr(model) == before


def test_experts_with_an_adapter_keep_their_type():
    peft = pytest.importorskip("peft")
    config = peft.LoraConfig(
        target_modules=[], target_parameters=["experts.down_proj"], init_lora_weights=False
    )
    original, inputs = peft.get_peft_model(tiny("mixtral"), config), batch(None)
    model = quantized(original, "int8", weight_only=True)
    assert relative_error(logits(model, inputs), logits(original, inputs)) < 0.1


def test_another_librarys_save_pretrained_is_refused(tmp_path):
    """As diffusers' would, it writes keys that its from_pretrained leaves out."""

    class Savable(torch.nn.Sequential):
        def save_pretrained(self, folder):
            torch.save(self.state_dict(), folder / "weights")

    model = quantized(Savable(torch.nn.Linear(32, 32), Savable(torch.nn.Embedding(2, 2))))
    with pytest.raises(NotImplementedError, match="state_dict"):
        model.save_pretrained(tmp_path)
    model[1].save_pretrained(tmp_path)
    assert list(torch.load(tmp_path / "weights")) == ["0.weight"]
