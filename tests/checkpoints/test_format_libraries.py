"""AutoAWQ, GPTQModel and ModelOpt calibrate and write a real model: two layers of SmolLM2.

Each library's own dequantisation is the reference.
"""

import pytest
import quantkernels as qk
import torch
import transformers
from quantkernels import huggingface
from safetensors.torch import load_file

NAME, VOCABULARY = "HuggingFaceTB/SmolLM2-135M", 512
ROUNDING = {torch.float16: 5e-4, torch.float32: 1e-6}
TOKENS = torch.randint(VOCABULARY, (4, 64), generator=torch.Generator().manual_seed(0))


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("source")
    model = transformers.AutoModelForCausalLM.from_pretrained(NAME, num_hidden_layers=2)
    model.resize_token_embeddings(VOCABULARY)
    model.half().save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(NAME).save_pretrained(folder)
    return str(folder)


def relative_error(got, want):
    return float((got.double() - want.double()).norm() / want.double().norm())


def stored(folder):
    return load_file(next(folder.glob("model*.safetensors")))


@torch.no_grad()
def assert_loads_as(folder, weights, source, activations=None):
    """`weights` are by layer, as [N, K]. Some come rounded to fp16."""
    ours = huggingface.from_pretrained(folder, dtype=torch.float32)
    layers = {name: each for name, each in ours.named_modules() if isinstance(each, qk.nn.Linear)}
    assert len(layers) == 14 and layers.keys() == weights.keys()
    for name, layer in layers.items():
        assert layer.activations == activations
        assert relative_error(layer.weight, weights[name]) < ROUNDING[weights[name].dtype], name

    # AWQ also rescales the norms.
    widened = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    state = stored(folder) | {f"{name}.weight": each for name, each in weights.items()}
    widened.load_state_dict(state, strict=False)
    error = relative_error(ours(TOKENS).logits, widened(TOKENS).logits)
    assert error < (4e-3 if activations is None else 4e-2)
    return layers


def test_autoawq(source, tmp_path):
    from awq import AutoAWQForCausalLM
    from awq.utils.packing_utils import dequantize_gemm

    theirs = AutoAWQForCausalLM.from_pretrained(source, device_map="cpu")
    theirs.quantize(
        transformers.AutoTokenizer.from_pretrained(source),
        {"zero_point": True, "q_group_size": 64, "w_bit": 4, "version": "GEMM"},
        calib_data=TOKENS.tolist(),
        max_calib_seq_len=64,
        apply_clip=False,
    )
    theirs.save_quantized(str(tmp_path))
    weights = {
        name: dequantize_gemm(each.qweight, each.qzeros, each.scales, 4, 64).T
        for name, each in theirs.model.named_modules()
        if hasattr(each, "qweight")
    }
    assert_loads_as(tmp_path, weights, source)


@pytest.mark.parametrize(
    "options",
    [
        {"bits": 4, "sym": True, "desc_act": True},
        {"bits": 4, "sym": False, "desc_act": False, "format": "gptq_v2"},
        {"bits": 8, "sym": False, "desc_act": False},
    ],
    ids=str,
)
def test_gptqmodel(options, source, tmp_path, monkeypatch):
    monkeypatch.setenv("GPTQMODEL_CPU_WORKERS", "2")  # Its default is too few on two cores.
    from gptqmodel import BACKEND, GPTQModel, QuantizeConfig

    config = QuantizeConfig(group_size=64, device="cpu", offload_to_disk=False, **options)
    theirs = GPTQModel.load(source, config)
    theirs.quantize([{"input_ids": row, "attention_mask": torch.ones_like(row)} for row in TOKENS])
    theirs.save(str(tmp_path))
    theirs = GPTQModel.load(str(tmp_path), device="cpu", backend=BACKEND.TORCH, dtype=torch.float16)
    weights = {
        name: each.dequantize_weight().T
        for name, each in theirs.model.named_modules()
        if hasattr(each, "qweight")
    }
    layers = assert_loads_as(tmp_path, weights, source)
    assert all((each.k_order is not None) == options["desc_act"] for each in layers.values())


def modelopt_weight(recipe, tensors, name, shape):
    from modelopt.torch.quantization import qtensor

    codes, scale = tensors[f"{name}.weight"], tensors[f"{name}.weight_scale"]
    if recipe.startswith("NVFP4"):
        return qtensor.NVFP4QTensor(shape, torch.float32, codes).dequantize(
            scale=scale, double_scale=tensors[f"{name}.weight_scale_2"], block_sizes={-1: 16}
        )
    if recipe.startswith("MXFP8"):
        return qtensor.MXFP8QTensor(shape, torch.float32, codes).dequantize(scale=scale)
    fp8 = qtensor.FP8QTensor(shape, torch.float32, codes)
    if "BLOCKWISE" in recipe:
        return fp8.dequantize(scale=scale[:, 0, :, 0], block_sizes={-1: 128, -2: 128})
    return fp8.dequantize(scale=scale.view(-1, 1))


@pytest.mark.parametrize(
    ("recipe", "activations"),
    [
        ("FP8_DEFAULT_CFG", "e4m3"),
        ("FP8_PER_CHANNEL_PER_TOKEN_CFG", "e4m3"),
        ("FP8_2D_BLOCKWISE_WEIGHT_ONLY_CFG", None),
        ("MXFP8_DEFAULT_CFG", "mxfp8"),
        ("NVFP4_DEFAULT_CFG", None),
    ],
)
def test_modelopt(recipe, activations, source, tmp_path):
    from modelopt.torch import export, quantization

    theirs = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    shapes = {name: each.weight.shape for name, each in theirs.named_modules() if "_proj" in name}
    quantization.quantize(theirs, getattr(quantization, recipe), lambda model: model(TOKENS))
    export.export_hf_checkpoint(theirs, export_dir=tmp_path)
    tensors = stored(tmp_path)
    weights = {name: modelopt_weight(recipe, tensors, name, each) for name, each in shapes.items()}
    assert_loads_as(tmp_path, weights, source, activations)
