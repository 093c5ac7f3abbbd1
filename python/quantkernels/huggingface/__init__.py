"""Hugging Face transformers on quantkernels.

Importing this module registers `attn_implementation="quantkernels"`, which keeps the model's
own type. `quantize_model` moves a model's linear layers, and on request its attention, to 8 bits.
"""

from importlib.util import find_spec

if find_spec("transformers") is None:
    raise ModuleNotFoundError(
        "quantkernels.huggingface needs transformers; run: pip install transformers",
        name="transformers",
    )

from quantkernels.huggingface._attention import register
from quantkernels.huggingface._model import quantize_model
from quantkernels.huggingface._report import Report

__all__ = ["Report", "quantize_model"]

register()
