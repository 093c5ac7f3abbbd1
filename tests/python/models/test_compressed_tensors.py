"""compressed-tensors itself writes and reads a real model: the first layer of Pythia."""

import copy

import pytest
import quantkernels as qk
import torch
from tiny_models import huggingface, logits, quantized, transformers
from torch_reference import real, relative_error

pytest.importorskip("compressed_tensors")

from compressed_tensors import ModelCompressor, quantization
from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam

VOCABULARY = 512
INPUTS = {"input_ids": torch.arange(200, 248)[None]}
# Its presets, and the activations that each gets here.
SCHEMES = {
    "FP8": "e4m3",
    "FP8_DYNAMIC": "e4m3",
    "FP8_BLOCK": "e4m3",
    "W8A8": "int8",
    "W8A16": None,
    "W4A16": None,
    "W4A16_ASYM": None,
    "W4A8": "int8",
    "W4AFP8": "e4m3",
    "NVFP4": None,
    "MXFP4A16": None,
    "MXFP8": "mxfp8",
}


@pytest.fixture(scope="module")
def pythia():
    model = transformers.AutoModelForCausalLM.from_pretrained(
        "EleutherAI/pythia-160m", dtype=torch.float32, num_hidden_layers=1
    )
    model.resize_token_embeddings(VOCABULARY)
    return model


def set_scales(layer):
    """Rounds to nearest. llm-compressor's observers would do this."""
    arguments, weight = layer.quantization_scheme.weights, layer.weight.detach()
    rows, columns = (*layer.weight_scale.shape, 1)[:2]
    blocks = weight.unflatten(1, (columns, -1)).unflatten(0, (rows, -1))
    low, high, factor = blocks.amin((1, 3)), blocks.amax((1, 3)), None
    if hasattr(layer, "weight_global_scale"):
        factor = layer.weight_global_scale.data = generate_gparam(low.min(), high.max())
    scales, zeros = calculate_qparams(low, high, arguments, factor)
    given = {"weight_scale": scales, "weight_zero_point": zeros}
    for name, parameter in layer.named_parameters():
        if name in given:
            parameter.data = given[name].view(parameter.shape).to(parameter.dtype)
        elif name.startswith("input"):
            parameter.data = torch.full_like(parameter, 0 if "zero" in name else 0.05)


def assert_same_weights(ours, theirs):
    layers = {name: each for name, each in ours.named_modules() if isinstance(each, qk.nn.Linear)}
    assert len(layers) == 4
    for name, layer in layers.items():
        want = theirs.get_submodule(name).weight
        # It dequantises some formats in bf16.
        bound = 4e-3 if torch.equal(want.bfloat16().float(), want.float()) else 1e-6
        assert relative_error(layer.weight, real(want)) < bound


@pytest.mark.parametrize("scheme", SCHEMES)
def test_what_it_writes_loads_as_it_dequantises(scheme, pythia, tmp_path):
    theirs = copy.deepcopy(pythia)
    head = next(name for name, each in theirs.named_children() if each is not theirs.base_model)
    config = quantization.QuantizationConfig(config_groups={scheme: ["Linear"]}, ignore=[head])
    quantization.apply_quantization_config(theirs, config)
    for layer in filter(lambda each: hasattr(each, "weight_scale"), theirs.modules()):
        set_scales(layer)
    compressor = ModelCompressor.from_pretrained_model(theirs)
    compressor.compress_model(theirs)
    theirs.save_pretrained(tmp_path)
    compressor.update_config(tmp_path)
    compressor.decompress_model(theirs)

    ours = huggingface.from_pretrained(tmp_path)
    assert_same_weights(ours, theirs)
    layer = ours.base_model.layers[0].mlp.dense_h_to_4h
    assert layer.activations == SCHEMES[scheme]
    assert (layer.input_scale is not None) == (scheme == "FP8")
    assert relative_error(logits(ours, INPUTS), logits(pythia, INPUTS)) < 0.15


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"scale_mode": "block"},
        {"scale_mode": "tensor", "weight_only": True},
        {"dtype": "int8", "hadamard": False},
        {"dtype": "int8", "weight_only": True},
        {"dtype": "int4"},
        {"dtype": "nvfp4"},
        {"dtype": "mxfp4"},
        {"dtype": "mxfp8"},
    ],
    ids=str,
)
def test_it_reads_what_is_saved(options, pythia, tmp_path):
    ours = quantized(pythia, **options)
    ours.save_pretrained(tmp_path)
    theirs = transformers.AutoModelForCausalLM.from_pretrained(
        tmp_path, quantization_config=transformers.CompressedTensorsConfig(dequantize=True)
    )
    assert_same_weights(ours, theirs)
