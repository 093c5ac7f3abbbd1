"""The recipes keep a real model. Pythia's keys have offsets and outliers that tiny models lack."""

from pathlib import Path

import pytest
import torch
from tiny_models import quantized, transformers

NAME = "EleutherAI/pythia-160m"
TEXT = Path(__file__).parents[3] / "examples/data/tom_sawyer.txt"


@pytest.fixture(scope="module")
def pythia():
    model = transformers.AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
    ids = tokenizer(TEXT.read_text(encoding="utf-8")[:4000], return_tensors="pt").input_ids[:, :384]
    return model, ids, log_probabilities(model, ids)


@torch.no_grad()
def log_probabilities(model, ids):
    return model(ids.to(model.device)).logits[0].cpu().double().log_softmax(-1)


def kl(pythia, device, **options):
    model, ids, want = pythia
    got = log_probabilities(quantized(model, **options).to(device), ids)
    return (want.exp() * (want - got)).sum(-1).mean().item()


def test_the_default_and_int8_attention_keep_their_kl(pythia, device):
    default = kl(pythia, device)
    assert 0.005 < default < 0.03
    assert kl(pythia, device, attention=True) < default + 0.01


def test_the_coarsest_recipe_is_far_from_doubling_perplexity(pythia, device):
    """Doubling is a KL of about ln 2."""
    assert kl(pythia, device, dtype="int8", scale_mode="tensor") < 0.35


def test_rotated_int8_is_far_closer_than_fp8(pythia, device):
    assert kl(pythia, device, dtype="int8") < 0.4 * kl(pythia, device)


def test_an_int8_cache_adds_little(pythia, device):
    without = kl(pythia, device, dtype="int8")
    assert without < kl(pythia, device, dtype="int8", kv_cache="int8") < without + 0.005
