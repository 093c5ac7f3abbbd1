"""Turns transformers' description of a mask into attention's options, where there are some."""

import math
from collections.abc import Callable
from types import FunctionType
from typing import Any, cast

import torch
from torch import Tensor
from transformers import masking_utils as masks
from transformers.utils.import_utils import is_tracing

from quantkernels.huggingface._packing import Packing
from quantkernels.nn._stand_ins import map_instances


class WindowMask:
    """A causal, sliding or full mask with padding, in memory that does not grow with the queries.

    Some models compute with their mask, or attend by their own code. Used as a tensor, this one
    therefore becomes the additive mask of eager attention, which every model understands.

    Attributes:
        window: As in `attention`, over the first `live_keys` keys.
        padding: [batch, 1, 1, live_keys], with -inf at each padding key and 0 elsewhere.
        packing: The sequences within the rows, which the window stays inside.
        dense: The additive mask, once something has asked for it.
    """

    ndim = 4

    def __init__(
        self,
        window: tuple[int, int],
        live_keys: int,
        padding: Tensor | None,
        request: dict[str, Any],
        packing: Packing | None = None,
    ) -> None:
        self.window, self.live_keys = window, live_keys
        self.padding, self.packing = padding, packing
        self.dense: Tensor | None = None
        self._request = request
        self.shape = (request["batch_size"], 1, request["q_length"], request["kv_length"])
        self.dtype, self.device = request["dtype"], request["device"]

    def dim(self) -> int:
        return self.ndim

    def as_tensor(self) -> Tensor:
        if self.dense is None:
            self.dense = _additive_mask(self._request)
        return self.dense

    @classmethod
    def __torch_function__(
        cls,
        function: Callable[..., object],
        types: object,
        args: tuple[object, ...] = (),
        kwargs: dict[str, object] | None = None,
    ) -> object:
        dense_args, dense_kwargs = map_instances(cls, cls.as_tensor, (args, kwargs or {}))
        return function(*dense_args, **dense_kwargs)

    def __getattr__(self, name: str) -> object:
        if name.startswith("_") or not hasattr(Tensor, name):
            raise AttributeError(f"a mask has no attribute {name!r}")
        return getattr(self.as_tensor(), name)


def _as_tensor_does(name: str) -> Callable[..., object]:
    return lambda mask, *args: getattr(mask.as_tensor(), name)(*args)


# Python finds operators on the class, without asking __getattr__.
_OPERATORS = "getitem setitem len add radd sub rsub mul rmul truediv neg eq ne lt le gt ge"
for _name in _OPERATORS.split():
    setattr(WindowMask, f"__{_name}__", _as_tensor_does(f"__{_name}__"))


def make_mask(**request: Any) -> WindowMask | Tensor:  # noqa: ANN401
    """Takes the arguments of transformers' `eager_mask`."""
    if isinstance(request.get("attention_mask"), WindowMask):  # generate has made it already.
        made: WindowMask = request["attention_mask"]
        return made
    window = _as_window(_DEFAULTS | request)
    if window is None:
        window = _as_packed_window(_DEFAULTS | request)
    return _additive_mask(request) if window is None else window


def _additive_mask(request: dict[str, Any]) -> Tensor:
    """As `eager_mask`, which in transformers 5.17 copies from the host, and fails in a graph."""
    unskipped = {"allow_is_causal_skip": False, "allow_is_bidirectional_skip": False}
    visible: Tensor = masks.sdpa_mask(**request | unskipped)
    dtype = request.get("dtype", torch.float32)
    hidden = torch.full(visible.shape, torch.finfo(dtype).min, dtype=dtype, device=visible.device)
    return hidden.masked_fill(visible, 0)


_DEFAULTS = {
    "q_offset": 0,
    "kv_offset": 0,
    "mask_function": masks.causal_mask_function,
    "attention_mask": None,
    "local_size": None,
    "allow_is_causal_skip": False,
    "allow_is_bidirectional_skip": False,
    "dtype": torch.float32,
    "device": "cpu",
}


def _as_window(request: dict[str, Any]) -> WindowMask | None:
    # Without either, the caller needs a tensor: for one, the compiled step over a static cache.
    if not (request["allow_is_causal_skip"] or request["allow_is_bidirectional_skip"]):
        return None
    window = _window_of(request["mask_function"], request["local_size"])
    tokens, q_offset = request["attention_mask"], request["q_offset"]
    if window is None or (tokens is not None and tokens.dim() != 2):
        return None
    if isinstance(q_offset, Tensor):
        if is_tracing(q_offset):
            return None
        q_offset = int(q_offset)  # A static cache goes on to change it in place.

    keys, first = request["kv_length"], request["kv_offset"]
    live_keys = keys if window == (-1, -1) else q_offset + request["q_length"] - first
    if not 0 <= live_keys <= keys or (window[1] != 0 and live_keys != keys):
        return None
    padding = None
    if tokens is not None:
        is_token = masks.prepare_padding_mask(tokens, keys, first)[:, first : first + live_keys]
        if is_tracing(is_token) or not is_token.all():
            padding = torch.where(is_token, 0.0, -math.inf)[:, None, None]
    return WindowMask(window, live_keys, padding, request | {"q_offset": q_offset})


def _as_packed_window(request: dict[str, Any]) -> WindowMask | None:
    """transformers intersects a mask with the sequences that it finds in `position_ids`."""
    if torch.compiler.is_compiling() or request["attention_mask"] is not None:
        return None
    (parts,) = _captures_of(request["mask_function"], masks.and_masks()) or [None]
    if not isinstance(parts, tuple) or len(parts) != 2:
        return None
    (ids,) = _captures_of(parts[1], masks.packed_sequence_mask_function(None)) or [None]
    inner = parts[0]
    # Newer versions count from each sequence's start, which moves no window.
    if remap := getattr(masks, "remap_positions_for_packed_sequence", None):
        inner = next(filter(callable, _captures_of(inner, remap(None, None))), inner)
    window, keys = _window_of(inner, request["local_size"]), request["kv_length"]
    if window is None or not isinstance(ids, Tensor) or is_tracing(ids):
        return None
    if ids.shape != (request["batch_size"], keys) or request["q_length"] != keys:
        return None
    return WindowMask(window, keys, None, request, Packing.from_ids(ids))


def _window_of(function: object, size: int | None) -> tuple[int, int] | None:
    if function is masks.causal_mask_function:
        return -1, 0
    if function is masks.bidirectional_mask_function:
        return -1, -1
    # torch.compile cannot look into a closure.
    if size is None or size < 1 or torch.compiler.is_compiling():
        return None
    if _is_same(function, masks.sliding_window_causal_mask_function(size)):
        return size - 1, 0
    if _is_same(function, masks.sliding_window_bidirectional_mask_function(size)):
        return size, size
    return None


def _is_same(one: object, other: object) -> bool:
    """transformers builds masks from closures, which agree if their code and captures do."""
    if isinstance(one, FunctionType) and isinstance(other, FunctionType):
        return one.__code__ is other.__code__ and _is_same(_captures(one), _captures(other))
    if isinstance(one, tuple) and isinstance(other, tuple):
        return len(one) == len(other) and all(map(_is_same, one, other))
    return isinstance(one, int) and one == other


def _captures_of(function: object, like: FunctionType) -> tuple[object, ...]:
    """None of them, unless the function is a closure of the same code."""
    is_like = isinstance(function, FunctionType) and function.__code__ is like.__code__
    return _captures(cast("FunctionType", function)) if is_like else ()


def _captures(function: FunctionType) -> tuple[object, ...]:
    return tuple(cell.cell_contents for cell in function.__closure__ or ())
