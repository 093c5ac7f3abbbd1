"""Sequences that a collator has packed into rows, as attention's varlen arguments."""

import math
from typing import NamedTuple

import torch
from torch import Tensor


class Packing(NamedTuple):
    """The offsets count tokens through all the rows."""

    cu_seqlens_q: Tensor
    cu_seqlens_k: Tensor
    max_seqlen_q: int | None = None
    max_seqlen_k: int | None = None

    @classmethod
    def from_ids(cls, ids: Tensor) -> "Packing":
        """`ids` is [batch, tokens], and changes wherever a sequence begins within a row."""
        begins = ids.diff(prepend=ids[:, :1] - 1).flatten() != 0
        offsets = torch.cat([begins, begins.new_ones(1)]).nonzero().flatten().int()
        longest = int(offsets.diff().max())
        return cls(offsets, offsets, longest, longest)

    @classmethod
    def from_offsets(cls, of_q: Tensor, of_k: Tensor, q: Tensor, k: Tensor) -> "Packing":
        """For one row. The tokens after the last offset are a sequence too."""
        return cls(_closed(of_q, q), _closed(of_k, k))

    def within(self, other: "Packing") -> "Packing":
        """Has the boundaries of both. One that they share gives an empty sequence."""
        of_q = torch.cat([self.cu_seqlens_q, other.cu_seqlens_q]).sort().values
        of_k = torch.cat([self.cu_seqlens_k, other.cu_seqlens_k]).sort().values
        return other._replace(cu_seqlens_q=of_q, cu_seqlens_k=of_k)

    def as_bias(self, q: Tensor, k: Tensor) -> Tensor:
        """[batch, 1, queries, keys], for a call that varlen cannot express."""
        of_query, of_key = _sequence_ids(q, self.cu_seqlens_q), _sequence_ids(k, self.cu_seqlens_k)
        return torch.where(of_query[:, None, :, None] == of_key[:, None, None], 0.0, -math.inf)


def _closed(offsets: Tensor, x: Tensor) -> Tensor:
    return torch.cat([offsets, offsets.new_full((1,), x.shape[1])]).to(x.device)


def _sequence_ids(x: Tensor, offsets: Tensor) -> Tensor:
    tokens = torch.arange(x.shape[0] * x.shape[1], device=x.device)
    return torch.bucketize(tokens, offsets, right=True).view(x.shape[:2])
