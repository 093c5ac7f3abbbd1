"""Indices in GPU memory that were out of range, which a call cannot refuse without waiting."""

import ctypes

import torch
from torch import Tensor

# By `qk_index_error`, from 1.
_CAUSES = (
    "cu_seqlens or kv_lengths was out of range, or a sequence was longer than its bound",
    "page_table named a page that does not exist",
    "append_kv's slots had one outside the cache, and that token was not stored",
    "append_kv's positions had one outside cos and sin",
    "gemm's group_offsets, row_counts or k_offsets was out of range",
    "gemm's k_order had an index outside K",
    "moe's expert_ids had one that names no expert",
)
# Every GPU writes to the first. It is pinned, so reading it needs no copy.
_words: list[Tensor] = []


def index_error_address() -> int:
    if not _words:
        _words.append(torch.zeros((), dtype=torch.int32, device="cpu", pin_memory=True))
    return _words[0].data_ptr()


def check_indices(*, wait: bool = True) -> None:
    """Raises `ValueError` if a GPU has met an index out of range since the last check.

    That covers every call and graph replay, on any GPU and stream. The CPU refuses such calls.

    Args:
        wait: First waits for the current GPU. Otherwise only the calls that have finished count,
            and the check costs next to nothing.
    """
    if not _words:
        return
    if wait:
        torch.cuda.synchronize()
    word = ctypes.c_int32.from_address(index_error_address())
    if error := word.value:
        word.value = 0
        raise ValueError(f"check_indices: in an earlier call on a GPU, {_CAUSES[error - 1]}")
