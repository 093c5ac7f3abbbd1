"""from_pretrained's kv_cache="e4m3", against a cache that PyTorch rounds."""

import copy
import json

import checkpoint_writers as writers
import pytest
import torch
from tiny_models import batch, huggingface, logits, on, quantized, tiny, transformers
from torch_reference import assert_identical, relative_error

# The small scales saturate many values, so a wrong one shows.
LAYOUTS = {
    "per tensor": {"k_scale": [0.002], "v_scale": [0.05]},
    "per head": {"k_scale": [[[0.002]], [[0.03]]], "v_scale": [[[0.05]], [[0.001]]]},
    "ModelOpt": {"k_proj.k_scale": 0.002, "v_proj.v_scale": 0.05},
    "shared": {"kv_scale": 0.002},
}


class RoundingCache(transformers.DynamicCache):
    def __init__(self, scales):
        super().__init__()
        self.scales = [torch.tensor(each).reshape(-1, 1, 1) for each in (scales[0], scales[-1])]

    def update(self, k, v, *rest, **options):
        k, v = (
            (x / scale).clamp(-448, 448).to(torch.float8_e4m3fn).float() * scale
            for x, scale in zip((k, v), self.scales, strict=True)
        )
        return super().update(k, v, *rest, **options)


def write(folder, scales, scheme=None, **recipe):
    quantized(tiny("llama"), "int8", **recipe or {"weight_only": True}).save_pretrained(folder)
    names = (f"model.layers.{layer}.self_attn." for layer in range(2))
    writers.edit(folder, {n + key: torch.tensor(x) for n in names for key, x in scales.items()})
    config = json.loads((folder / "config.json").read_text())
    del config["quantization_config"]["quantkernels_save_id"]
    if scheme is not None:
        config["quantization_config"]["kv_cache_scheme"] = scheme
    (folder / "config.json").write_text(json.dumps(config))
    return folder


@pytest.mark.parametrize("layout", LAYOUTS)
def test_it_rounds_by_the_checkpoints_scales(tmp_path, layout, device):
    write(tmp_path, LAYOUTS[layout])
    ours = huggingface.from_pretrained(tmp_path, kv_cache="E4M3").to(device)
    plain, inputs = huggingface.from_pretrained(tmp_path), batch("left")
    cache, rounding = transformers.DynamicCache(), RoundingCache([*LAYOUTS[layout].values()])
    want = logits(plain, inputs | {"past_key_values": rounding})
    assert relative_error(logits(plain, inputs), want) > 0.15
    assert relative_error(logits(ours, inputs | {"past_key_values": cache}), want) < 0.03
    assert cache.layers[0].stored.keys.element_size() == 1
    assert relative_error(cache.layers[0].keys.cpu(), rounding.layers[0].keys.double()) < 0.01


def test_beams_on_a_static_and_a_dynamic_cache_agree(tmp_path, device):
    model = huggingface.from_pretrained(write(tmp_path, LAYOUTS["per head"]), kv_cache="e4m3")
    inputs = on(device, batch("left")) | {"max_new_tokens": 4, "num_beams": 2}
    static = model.to(device).generate(**inputs, cache_implementation="static")
    assert torch.equal(static, model.generate(**inputs))


@pytest.mark.parametrize("recipe", [{"hadamard": False}, {"hadamard": True}], ids=str)
@pytest.mark.parametrize("layout", ["ModelOpt", "per head"])
def test_saving_keeps_the_scales(tmp_path, layout, recipe):
    folder, inputs = write(tmp_path / "first", LAYOUTS[layout], **recipe), batch(None)
    model = huggingface.from_pretrained(folder, kv_cache="e4m3")
    model.save_pretrained(tmp_path / "second")
    again = huggingface.from_pretrained(tmp_path / "second", kv_cache="e4m3")
    assert_identical(logits(again, inputs), logits(model, inputs))


@pytest.mark.parametrize(
    ("scales", "cause"),
    [
        ({}, "has no k_scale"),
        ({"k_scale": [0.1]}, r"lacks model\.layers\.0\.self_attn\.v_scale"),
        ({"kv_scale": [0.0]}, "needs one positive number"),
        ({"kv_scale": [1.0, 1.0, 1.0]}, "each of 2 KV heads"),
    ],
)
def test_bad_scales_are_refused(tmp_path, scales, cause):
    with pytest.raises(ValueError, match=cause):
        huggingface.from_pretrained(write(tmp_path, scales), kv_cache="e4m3")


def test_a_plain_checkpoint_and_a_four_bit_caches_scales_are_refused(tmp_path):
    tiny("llama").save_pretrained(tmp_path / "plain")
    with pytest.raises(ValueError, match="needs a quantised checkpoint's scales"):
        huggingface.from_pretrained(tmp_path / "plain", kv_cache="e4m3")
    write(tmp_path, LAYOUTS["shared"], {"num_bits": 4, "type": "float"})
    with pytest.raises(NotImplementedError, match="'num_bits': 4"):
        huggingface.from_pretrained(tmp_path, kv_cache="e4m3")


@torch.no_grad()
def test_a_step_over_a_static_cache_compiles_whole(tmp_path, device):
    model = huggingface.from_pretrained(write(tmp_path, LAYOUTS["per head"]), kv_cache="e4m3")
    model, ids = model.to(device), batch(None)["input_ids"].to(device)
    cache = transformers.StaticCache(model.config, max_cache_len=16)
    model(ids[:, :-1], past_key_values=cache)
    want = model(ids[:, -1:], past_key_values=copy.deepcopy(cache)).logits
    got = torch.compile(model, fullgraph=True)(ids[:, -1:], past_key_values=cache).logits
    assert relative_error(got.cpu(), want.cpu().double()) < 0.03
