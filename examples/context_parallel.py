"""Ring attention: splits a long causal FP8 context across ranks, and checks it on one process.

Each rank holds a chunk of tokens. The ranks agree on scales by an all-reduce of amax, pass their
8-bit keys and values from each to the next, and merge the partial results by LSE.
Run it with: torchrun --nproc-per-node 2 -m examples.context_parallel
"""

import sys
from collections.abc import Sequence

import quantkernels as qk
import torch
from torch import Tensor
from torch import distributed as dist

from examples import options, ranks

HEADS, KV_HEADS, HEAD_SIZE = 8, 2, 128
# Twice attention's error bounds, since both results may err. A GPU multiplies in FP8, and the CPU
# in fp32.
TOLERANCES = {"cpu": 2e-4, "cuda": 8e-2}


def quantize_alike(tensors: Sequence[Tensor]) -> list[qk.Quantized]:
    """Gives each tensor the scale that it would have if one process held all its tokens."""
    amax = torch.stack([torch.linalg.vector_norm(x, torch.inf) for x in tensors]).float()
    dist.all_reduce(amax, dist.ReduceOp.MAX)
    scales = qk.quantize(amax, "e4m3", block=1).scales
    return [qk.quantize(x, "e4m3", scale=scale) for x, scale in zip(tensors, scales, strict=True)]


def attend_across_ranks(
    q: qk.Quantized, k: qk.Quantized, v: qk.Quantized, lengths: Sequence[int]
) -> tuple[Tensor, Tensor]:
    """This rank's rows of the output and of the LSE. Rank i holds `lengths[i]` tokens."""
    rank, world = dist.get_rank(), dist.get_world_size()
    # The scales are the same everywhere, so only codes travel.
    held = torch.stack([k.values.view(torch.uint8), v.values.view(torch.uint8)])
    merged = None
    # A rank needs the earlier ranks' keys, and sends each chunk on while it attends to it.
    for owner in range(rank, -1, -1):
        transfers, arriving = [], held
        if rank + 1 < world:
            transfers.append(dist.P2POp(dist.isend, held, rank + 1))
        if owner > 0:
            arriving = held.new_empty(*held.shape[:2], lengths[owner - 1], *held.shape[3:])
            transfers.append(dist.P2POp(dist.irecv, arriving, rank - 1))
        pending = dist.batch_isend_irecv(transfers) if transfers else []

        keys = qk.Quantized(held[0], k.scales, k.block, k.dtype)
        values = qk.Quantized(held[1], v.scales, v.block, v.dtype)
        out, lse = qk.attention(
            q, keys, values, causal=owner == rank, out_dtype=torch.float32, return_lse=True
        )
        if merged is not None:
            out, lse = qk.merge_attention([merged[0], out], [merged[1], lse])
        merged = out, lse

        for transfer in pending:
            transfer.wait()
        held = arriving
    return out, lse


def check(tokens: int, device: torch.device) -> bool:
    """Every rank draws the whole problem, so that it can also solve it alone."""
    rank, world = dist.get_rank(), dist.get_world_size()
    torch.manual_seed(0)
    whole = [
        torch.randn(1, tokens, heads, HEAD_SIZE).to(device, torch.bfloat16)
        for heads in (HEADS, KV_HEADS, KV_HEADS)
    ]
    lengths = [len(run) for run in torch.arange(tokens).tensor_split(world)]
    mine = slice(sum(lengths[:rank]), sum(lengths[: rank + 1]))

    shared = quantize_alike([x[:, mine] for x in whole])
    out, lse = attend_across_ranks(shared[0], shared[1], shared[2], lengths)

    q, k, v = alone = [qk.quantize(x, "e4m3") for x in whole]
    want, want_lse = qk.attention(q, k, v, causal=True, out_dtype=torch.float32, return_lse=True)
    same_scales = all(torch.equal(a.scales, b.scales) for a, b in zip(shared, alone, strict=True))
    error = float((out - want[:, mine]).norm() / want[:, mine].norm())
    lse_error = float((lse - want_lse[..., mine]).abs().max())
    print(
        f"rank {rank} of {world}, tokens {mine.start} to {mine.stop - 1}, against one process: "
        f"{'the same' if same_scales else 'other'} scales, relative error {error:.1e}, "
        f"LSE error {lse_error:.1e}\n",
        end="",  # One write, so that the ranks' lines do not mix.
    )
    return same_scales and all(one <= TOLERANCES[device.type] for one in (error, lse_error))


def main(arguments: Sequence[str] | None = None) -> int:
    parser = options.new_parser("context_parallel", __doc__)
    parser.add_argument("--tokens", type=options.count, default=8192, help="over all the ranks")
    given = parser.parse_args(arguments)
    if given.tokens < (world := ranks.count(parser)):
        parser.error(f"--tokens is {given.tokens}; give each of the {world} ranks at least one")
    with ranks.joined(parser, given.device) as device:
        return 0 if check(given.tokens, device) else 1


if __name__ == "__main__":
    sys.exit(main())
