"""What the extension module asks of PyTorch, which it does not link."""

import torch
from torch import Tensor
from torch import get_num_threads as thread_count
from torch.utils.dlpack import to_dlpack  # type: ignore[attr-defined]

from quantkernels._core.index_errors import index_error_address
from quantkernels._core.private import current_stream
from quantkernels._core.recording import RECORDED

__all__ = [
    "allocate",
    "current_stream",
    "dense_copy",
    "index_error_address",
    "thread_count",
    "to_dlpack",
]


def allocate(beside: Tensor, size: int) -> Tensor:
    """Workspace. The allocator reuses it only for later work on the current stream."""
    return beside.new_empty(size, dtype=torch.uint8)


def dense_copy(tensor: Tensor) -> Tensor:
    if (recorded := RECORDED.get()) is not None:
        recorded.append(None)
    return tensor.clone(memory_format=torch.contiguous_format)
