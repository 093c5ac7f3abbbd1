"""A checkpoint's safetensors files, and the tensors that they hold for one weight."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from quantkernels._core.arguments import REAL_TYPES

REAL = tuple(REAL_TYPES.values())
# What `save_pretrained` writes in both the settings and each file's metadata.
SAVE_ID = "quantkernels_save_id"


class Files:
    """Reads the headers at once, and a tensor only when it is asked for."""

    def __init__(self, paths: Iterable[str], save_id: str | None) -> None:
        self._file_of: dict[str, Any] = {}
        for path in map(str, paths):
            if not path.endswith(".safetensors"):
                raise NotImplementedError(f"from_pretrained: {path} is not a safetensors file")
            try:
                file: Any = safe_open(path, framework="pt")
            except SafetensorError as error:
                raise ValueError(
                    f"from_pretrained: {path} is truncated or damaged ({error}); fetch it again"
                ) from error
            if save_id is not None and (file.metadata() or {}).get(SAVE_ID) != save_id:
                raise ValueError(
                    f"from_pretrained: {path} is not from the save that wrote config.json. Delete "
                    "it if an earlier save left it, or save again to an empty folder. If you "
                    f"rewrote it, remove {SAVE_ID} from config.json"
                )
            self._file_of |= dict.fromkeys(file.keys(), file)

    @property
    def keys(self) -> Collection[str]:
        return self._file_of.keys()

    def is_narrow(self, key: str) -> bool:
        return self._bits(key) <= 8

    def nbytes(self, key: str) -> int:
        shape = self._file_of[key].get_slice(key).get_shape()
        return torch.Size(shape).numel() * self._bits(key) // 8

    def read(self, key: str, device: torch.device) -> Tensor:
        """A copy, since the file is mapped, and saving may overwrite it."""
        tensor: Tensor = self._file_of[key].get_tensor(key)
        return tensor.to(device, copy=True)

    def _bits(self, key: str) -> int:
        """From a type's name, such as BF16, F8_E4M3 or BOOL."""
        kind = self._file_of[key].get_slice(key).get_dtype().partition("_")[0]
        return int(kind.lstrip("BCFILOU") or 8)


@dataclass
class Parts:
    """One weight's tensors, by the last word of their keys.

    Attributes:
        name: The layer's, in the checkpoint.
        shape: The weight's, as [N, K] or [experts, N, K].
    """

    files: Files
    name: str
    keys: Mapping[str, str]
    shape: Sequence[int]
    device: torch.device
    _used: set[str] = field(default_factory=set)

    def __contains__(self, part: str) -> bool:
        return part in self.keys

    def take(self, part: str, dtypes: Collection[torch.dtype], *shape: int) -> Tensor:
        """Axes of size 1 may be absent or extra in the file, since writers differ in them."""
        if part not in self:
            raise ValueError(f"from_pretrained: the checkpoint lacks {self.name}.{part}")
        self._used.add(part)
        tensor = self.files.read(self.keys[part], self.device)
        if tensor.dtype not in dtypes or [*tensor.squeeze().shape] != [n for n in shape if n != 1]:
            raise ValueError(
                f"from_pretrained: {self.keys[part]} is {tensor.dtype} of shape "
                f"{list(tensor.shape)}, but the config implies {' or '.join(map(str, dtypes))} of "
                f"shape {list(shape)}"
            )
        return tensor.reshape(shape)

    def scalar(self, part: str) -> Tensor:
        return self.take(part, REAL).float()

    def drop(self, *parts: str) -> None:
        self._used.update(parts)

    def require_all_used(self) -> None:
        for part in self.keys.keys() - self._used:
            raise NotImplementedError(f"from_pretrained: {self.keys[part]} is not understood")
