"""Gives docs/checkpoints.md a tiny random model, in a folder with the name of the hub's."""

import transformers


def prepare(monkeypatch):
    config = transformers.LlamaConfig(
        vocab_size=64, hidden_size=64, intermediate_size=128, num_hidden_layers=1
    )
    transformers.LlamaForCausalLM(config).save_pretrained("HuggingFaceTB/SmolLM2-135M")
