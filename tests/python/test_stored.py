"""What release 0.1.0 saved still opens, whole."""

from pathlib import Path

import pytest
import quantkernels as qk
import torch
from torch_reference import relative_error

STORED = Path(__file__).with_name("stored_by_0.1.0")
MODELS = torch.load(STORED / "state_dicts.pt")


def test_operands(device):
    saved = torch.load(STORED / "operands.pt")
    assert len(saved) == 7
    for operand, values in saved:
        assert torch.equal(qk.dequantize(operand.to(device)).cpu(), values)


@pytest.mark.parametrize("attention", [False, True])
@pytest.mark.parametrize("name", MODELS)
@torch.no_grad()
def test_state_dicts(name, attention, device):
    transformers = pytest.importorskip("transformers")
    huggingface = pytest.importorskip("quantkernels.huggingface")
    saved = MODELS[name]
    config = transformers.AutoConfig.for_model(**saved["config"])
    model = transformers.AutoModelForCausalLM.from_config(config).to(device).eval()
    huggingface.quantize_model(model, **saved["recipe"], attention=attention)
    model.load_state_dict(saved["state"])
    for layer, sums in saved["row sums"].items():
        assert relative_error(model.get_submodule(layer).weight.sum(1), sums.double()) < 1e-6
    assert relative_error(model(saved["ids"].to(device)).logits, saved["logits"].double()) < 2e-2
