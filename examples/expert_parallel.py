"""Expert parallelism: splits an MoE layer's experts across ranks, and checks it on one process.

Every rank routes all the tokens, and runs those that chose its own experts. An all-reduce adds up
the ranks' results. Run it with: torchrun --nproc-per-node 2 -m examples.expert_parallel
"""

import sys
from collections.abc import Sequence

import quantkernels as qk
import torch
from torch import Tensor
from torch import distributed as dist

from examples import options, ranks

EXPERTS, TOP_K, HIDDEN, INTERMEDIATE = 32, 4, 512, 192
# With batch_invariant, only the order of fp32 additions differs between the two results.
TOLERANCE = 1e-6


def run_experts(x: Tensor, router: Tensor, gate_up: Tensor, down: Tensor, own: slice) -> Tensor:
    """The part of the layer's result that a slice of its experts gives, from 4-bit weights."""
    ids, weights = qk.route(x @ router.T, TOP_K, renormalize=True)
    own_ids = torch.where((ids >= own.start) & (ids < own.stop), ids - own.start, -1)
    gate_up4, down4 = qk.quantize(gate_up[own], "mxfp4"), qk.quantize(down[own], "mxfp4")
    return qk.moe(x, gate_up4, down4, own_ids, weights, out_dtype="fp32", batch_invariant=True)


def check(tokens: int, device: torch.device) -> bool:
    """Every rank draws the whole layer, so that it can also run it alone."""
    rank, world = dist.get_rank(), dist.get_world_size()
    torch.manual_seed(0)
    x = torch.randn(tokens, HIDDEN).to(device, torch.bfloat16)
    router, gate_up, down = (
        (torch.randn(EXPERTS, *shape) / shape[-1] ** 0.5).to(device, torch.bfloat16)
        for shape in ((HIDDEN,), (2 * INTERMEDIATE, HIDDEN), (HIDDEN, INTERMEDIATE))
    )
    own = slice(EXPERTS * rank // world, EXPERTS * (rank + 1) // world)

    out = run_experts(x, router, gate_up, down, own)
    dist.all_reduce(out)

    want = run_experts(x, router, gate_up, down, slice(0, EXPERTS))
    error = float((out - want).norm() / want.norm())
    print(
        f"rank {rank} of {world}, experts {own.start} to {own.stop - 1}, against one process: "
        f"relative error {error:.1e}\n",
        end="",  # One write, so that the ranks' lines do not mix.
    )
    return error <= TOLERANCE


def main(arguments: Sequence[str] | None = None) -> int:
    parser = options.new_parser("expert_parallel", __doc__)
    parser.add_argument("--tokens", type=options.count, default=1024, help="that every rank sees")
    given = parser.parse_args(arguments)
    if (world := ranks.count(parser)) > EXPERTS:
        parser.error(f"{world} ranks cannot share {EXPERTS} experts; start fewer")
    with ranks.joined(parser, given.device) as device:
        return 0 if check(given.tokens, device) else 1


if __name__ == "__main__":
    sys.exit(main())
