"""Hugging Face transformers on quantkernels.

Importing this module registers `attn_implementation="quantkernels"`, which keeps the model's
own type. `quantize_model` quantises a model's linear layers and experts, and on request its
attention and KV cache. `from_pretrained` loads a quantised checkpoint, or quantises a plain one as
it loads. `paged_attention` serves the result by continuous batching, `shard_model` divides it among
tensor-parallel ranks, and `add_lora` makes it trainable.
"""

from importlib.util import find_spec

if find_spec("transformers") is None:
    raise ModuleNotFoundError(
        "quantkernels.huggingface needs transformers; run: pip install transformers",
        name="transformers",
    )

from quantkernels.huggingface._attention import register
from quantkernels.huggingface._batching import paged_attention
from quantkernels.huggingface._loading import from_pretrained
from quantkernels.huggingface._lora import add_lora, merge_lora
from quantkernels.huggingface._model import quantize_model
from quantkernels.huggingface._recipe_loader import QuantizationConfig
from quantkernels.huggingface._report import Report
from quantkernels.huggingface._tensor_parallel import shard_model

__all__ = [
    "QuantizationConfig",
    "Report",
    "add_lora",
    "from_pretrained",
    "merge_lora",
    "paged_attention",
    "quantize_model",
    "shard_model",
]

register()
