"""What the extension module asks of PyTorch, which it does not link."""

import torch
from torch import Tensor
from torch import get_num_threads as thread_count
from torch._C import _to_dlpack as to_dlpack

__all__ = ["allocate", "current_stream", "dense_copy", "thread_count", "to_dlpack"]


def current_stream(gpu: int) -> int:
    """A cudaStream_t, or on ROCm a hipStream_t, without the cost of a `torch.cuda.Stream`."""
    return torch._C._cuda_getCurrentRawStream(gpu)


def allocate(beside: Tensor, size: int) -> Tensor:
    """Workspace. The allocator reuses it only for later work on the current stream."""
    return beside.new_empty(size, dtype=torch.uint8)


def dense_copy(tensor: Tensor) -> Tensor:
    return tensor.clone(memory_format=torch.contiguous_format)
