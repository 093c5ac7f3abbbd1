"""Gives docs/models.md a tiny random model in place of the one that it would download."""

import transformers


def prepare(monkeypatch):
    def load_model(name, **options):
        config = transformers.LlamaConfig(
            vocab_size=385, hidden_size=64, intermediate_size=128, num_hidden_layers=1
        )
        return transformers.AutoModelForCausalLM.from_config(config, **options).eval()

    def load_tokenizer(name, **options):
        vocabulary = {chr(code): code for code in range(384)}
        return transformers.GPT2Tokenizer(vocabulary, [], **options)

    monkeypatch.setattr(transformers.AutoModelForCausalLM, "from_pretrained", load_model)
    monkeypatch.setattr(transformers.AutoTokenizer, "from_pretrained", load_tokenizer)
