"""The batches that calibration runs: the user's, or random ones."""

import inspect
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import torch
from torch import Tensor
from transformers import PreTrainedModel

Batch: TypeAlias = dict[str, Any]
Calibration: TypeAlias = Tensor | Mapping[str, Any] | Iterable[Tensor | Mapping[str, Any]]

_TOKENS = 256
_RUNS = 32


def read_batches(model: PreTrainedModel, calibration: Calibration) -> list[Batch]:
    if isinstance(calibration, (Tensor, Mapping)) or not isinstance(calibration, Iterable):
        calibration = [calibration]
    batches = []
    for batch in calibration:
        if isinstance(batch, Tensor):
            batch = {model.main_input_name: torch.atleast_2d(batch)}
        if not isinstance(batch, Mapping):
            raise ValueError(
                f"quantize_model: calibration has a value of type {type(batch).__name__}; use the "
                'model\'s inputs, such as tokenizer(text, return_tensors="pt"), or a list of them'
            )
        batches.append(dict(batch))
    if not batches:
        raise ValueError("quantize_model: calibration is empty; give it a batch, or leave it out")
    return batches


def random_batch(model: PreTrainedModel) -> Batch:
    """Seeded tokens or noise, which will do because the keys' offsets come from the weights."""
    generator = torch.Generator().manual_seed(0)
    name, config = model.main_input_name, model.config
    encoder = getattr(config, "encoder", config)

    def noise(*shape: int) -> Tensor:
        return torch.randn(1, *shape, generator=generator, device="cpu")

    def tokens(text: Any) -> Tensor:  # noqa: ANN401
        limit = getattr(text, "max_position_embeddings", None) or 0
        # RoBERTa's positions start at 2.
        length = min(_TOKENS, limit - 2) if limit > 2 else _TOKENS
        return torch.randint(text.vocab_size, (1, length), generator=generator, device="cpu")

    batch = {}
    if name == "input_ids":
        batch[name] = tokens(encoder.get_text_config())
    elif name == "input_values":
        batch[name] = _babble(generator)
    elif name == "input_features":
        batch[name] = noise(encoder.num_mel_bins, 2 * encoder.max_source_positions)
    # CLIP and its like need both a text and an image.
    is_dual = hasattr(model, "get_text_features") and hasattr(config, "vision_config")
    if name == "pixel_values" or is_dual:
        vision = getattr(encoder, "vision_config", encoder)
        size = vision.image_size
        height, width = (size, size) if isinstance(size, int) else size
        batch["pixel_values"] = noise(vision.num_channels, height, width)
    if not batch:
        raise ValueError(f"its input is {name}, whose shape is unknown")
    if config.is_encoder_decoder:
        batch["decoder_input_ids"] = tokens(config.get_text_config(decoder=True))
    return batch


def _babble(generator: torch.Generator) -> Tensor:
    """Eight seconds at 16 kHz of random vowels, hisses and pauses. White noise is too even."""
    sounds, samples = 80, 1600

    def uniform(*shape: int) -> Tensor:
        return torch.rand(sounds, *shape, generator=generator, device="cpu")

    pulses = torch.arange(samples, device="cpu") % (80 + 80 * uniform(1)).int() == 0
    sources = torch.where(uniform(1) < 0.7, pulses, uniform(samples) - 0.5)
    hertz = torch.linspace(0, 8000, samples // 2 + 1, device="cpu")
    formants = torch.tensor([[200], [800], [2200]], device="cpu") * (1 + 2 * uniform(3, 1))
    envelopes = (uniform(3, 1) / (1 + ((hertz - formants) / 100) ** 2)).sum(1)
    waves: Tensor = torch.fft.irfft(torch.fft.rfft(sources) * envelopes)
    waves *= (uniform(1) - 0.2).clamp(min=0) / waves.std(1, keepdim=True)
    return (waves / waves.std()).view(1, -1)


def prepare(model: PreTrainedModel, batch: Batch) -> Batch:
    """The model's keywords for a batch, on its device and in its type."""

    def move(x: Tensor) -> Tensor:
        return x.to(model.device, model.dtype if x.is_floating_point() else x.dtype)

    batch = _spread_positions(model, batch) | batch
    return {name: move(x) if isinstance(x, Tensor) else x for name, x in batch.items()}


def _spread_positions(model: PreTrainedModel, batch: Batch) -> Batch:
    """Spreads a text's positions in chunks over the whole context.

    RoPE's low-frequency channels look constant over a short text, so statistics from its
    first positions alone would be wrong for later ones.
    """
    config, ids = model.config.get_text_config(), batch.get("input_ids")
    if not (
        isinstance(ids, Tensor)
        and batch.keys() <= {"input_ids", "attention_mask", "token_type_ids", "labels"}
        and getattr(config, "rope_parameters", None)
        and "position_ids" in inspect.signature(model.forward).parameters
    ):
        return {}
    length = ids.shape[-1]
    positions = torch.arange(length, device="cpu")
    spare = max(getattr(config, "max_position_embeddings", 0) - length, 0)
    positions += positions * _RUNS // max(length, 1) * (spare // (_RUNS - 1))
    # Without a mask, transformers would take the chunks for separate sequences.
    return {"position_ids": positions.expand_as(ids), "attention_mask": torch.ones_like(ids)}
