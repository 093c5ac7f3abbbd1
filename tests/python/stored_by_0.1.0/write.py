"""Wrote this folder's files, under release 0.1.0. Never run it under a later one."""

from pathlib import Path

import quantkernels as qk
import torch
import transformers
from quantkernels.huggingface import quantize_model

HERE = Path(__file__).parent
SIZES = {"vocab_size": 32, "hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
SIZES |= {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
LLAMA = SIZES | {"model_type": "llama", "intermediate_size": 144}
MOE = LLAMA | {"intermediate_size": 16, "num_key_value_heads": 2, "head_dim": 16}
MODELS = {
    "e4m3 row": (LLAMA, "e4m3", "row"),
    "e4m3 block": (LLAMA, "e4m3", "block"),
    "e4m3 tensor": (LLAMA, "e4m3", "tensor"),
    "int8 row": (SIZES | {"model_type": "gpt2", "n_positions": 32}, "int8", "row"),
    "int8 tensor": (LLAMA, "int8", "tensor"),
    "stacked experts": (MOE | {"model_type": "mixtral", "num_local_experts": 2}, "e4m3", "row"),
    "quantised router": (MOE | {"model_type": "hunyuan_v1_moe", "num_experts": 3}, "e4m3", "row"),
}


def operands():
    x = torch.randn(5, 136)
    made = [qk.quantize(x, dtype, block=(1, 0)) for dtype in ("e5m2", "e4m3fnuz", "hif8", "int8")]
    made += [qk.quantize(x, "e4m3"), qk.quantize(x, "e4m3", block=(1, 128), scale_strides=(1, 5))]
    made.append(qk.quantize(x, "e4m3", block=(2, 0), cu_seqlens=torch.tensor([0, 3, 5])))
    return [(operand, qk.dequantize(operand)) for operand in made]


@torch.no_grad()
def state(config, dtype, scale_mode):
    model = transformers.AutoModelForCausalLM.from_config(
        transformers.AutoConfig.for_model(**config)
    )
    quantize_model(model.eval(), dtype, scale_mode=scale_mode, attention=False)
    ids = torch.randint(3, 32, (1, 16))
    linears = {n: m for n, m in model.named_modules() if isinstance(m, qk.nn.Linear)}
    return {
        "config": config,
        "recipe": {"dtype": dtype, "scale_mode": scale_mode},
        "state": model.state_dict(),
        "row sums": {name: linear.weight.sum(1) for name, linear in linears.items()},
        "ids": ids,
        "logits": model(ids).logits,
    }


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.save(operands(), HERE / "operands.pt")
    torch.save({name: state(*model) for name, model in MODELS.items()}, HERE / "state_dicts.pt")
