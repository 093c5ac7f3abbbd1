"""Gradients through whole models: on our attention, in FP8, and through frozen quantised layers."""

import pickle

import pytest
import quantkernels as qk
import torch
from tiny_models import MOE, batch, on, pair, quantized, tiny, tolerance, transformers
from torch_reference import relative_error


def loss_of(model, inputs):
    labels = inputs["input_ids"].masked_fill(inputs["attention_mask"] == 0, -100)
    labels[:, 1:][inputs["attention_mask"][:, :-1] == 0] = -100  # Padding predicts nothing.
    return model(**on(model.device, inputs | {"labels": labels})).loss


def gradient_of(model, inputs):
    """Of all the parameters that have one, as a vector."""
    model.zero_grad()
    loss_of(model, inputs).backward()
    return torch.cat([each.grad.flatten() for each in model.parameters() if each.grad is not None])


@pytest.mark.parametrize("padding", ["left", "right"])
@pytest.mark.parametrize("kind", ["llama", "gemma2", "gpt_oss", "bert", "t5"])
def test_attentions_gradients_are_those_of_eager_attention(device, kind, padding):
    ours, eager = pair(kind, device)
    inputs = batch(padding)
    want = gradient_of(eager, inputs).double()
    assert relative_error(gradient_of(ours, inputs), want) < 3 * tolerance(device)


def test_attention_drops_in_training(device):
    model, inputs = tiny("llama", device, "quantkernels", attention_dropout=0.5), batch(None)
    undropped = gradient_of(model.eval(), inputs).double()
    assert relative_error(gradient_of(model.train(), inputs), undropped) > 0.3


@pytest.mark.parametrize("scaling", ["tensor", "row", "block"])
def test_a_model_in_fp8_has_nearly_the_same_gradient(device, scaling):
    model, inputs = tiny("llama", device), batch(None, 40)
    want = gradient_of(model, inputs).double()
    names = qk.nn.convert_to_fp8(model, scaling=scaling)
    assert len(names) == 14 and "lm_head" not in names
    assert 0.01 < relative_error(gradient_of(model, inputs), want) < 0.25


@pytest.mark.parametrize("kind", MOE)
def test_experts_train_in_fp8(device, kind):
    # Every expert is chosen, so that rounding changes no routing.
    model = tiny(kind, device, **({} if kind == "gpt_oss" else {"num_experts_per_tok": 4}))
    inputs, parameters = batch(None, 40), dict(model.named_parameters())
    of_experts = [each for name, each in parameters.items() if ".experts." in name]

    def gradient():
        return torch.autograd.grad(loss_of(model, inputs), of_experts)

    want = gradient()
    names = qk.nn.convert_to_fp8(model, scaling="block", skip="self_attn")
    assert sum(isinstance(model.get_submodule(name), qk.nn.FP8Experts) for name in names) == 2
    assert all(parameters.pop(name) is each for name, each in model.named_parameters())
    assert not parameters
    for one, other in zip(gradient(), want, strict=True):
        assert 0.005 < relative_error(one, other.double()) < 0.25
    copied = pickle.loads(pickle.dumps(model))
    assert [*map(type, copied.modules())] == [*map(type, model.modules())]


@pytest.mark.parametrize("kind", MOE)
def test_a_model_converted_on_meta_can_be_initialised(kind):
    config = tiny(kind).config
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config)
    qk.nn.convert_to_fp8(model, scaling="delayed")
    for parameter in model.to_empty(device="cpu").parameters():
        parameter.data.fill_(torch.nan)
    model.init_weights()
    assert gradient_of(model, batch(None)).isfinite().all()
    with pytest.raises(ValueError, match="train in FP8; save and load"):
        quantized(model)


@pytest.mark.parametrize("kind", ["llama", "gpt2", *MOE])
@pytest.mark.parametrize("options", [{}, {"weight_only": True}], ids=str)
def test_frozen_int8_layers_pass_the_gradient_on(device, kind, options):
    # Every expert is chosen, so that rounding changes no routing.
    changes = {"num_experts_per_tok": 4} if kind in MOE and kind != "gpt_oss" else {}
    if kind == "granitemoe":  # By default it does not scale its logits at all.
        changes["attention_multiplier"] = 0.25
    model = tiny(kind, device, **changes)
    inputs = batch(None)
    got, want = (
        torch.autograd.grad(loss_of(each, inputs), each.get_input_embeddings().weight)[0]
        for each in (quantized(model, "int8", **options), model)
    )
    assert relative_error(got, want.double()) < 0.06
