"""FSDP2 on two CPU ranks, against one process."""

import os

import quantkernels as qk
import torch
from torch import distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch_reference import relative_error

RANKS = 2


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.ones(128))
        self.qkv, self.out = torch.nn.Linear(128, 384), torch.nn.Linear(128, 128)

    def forward(self, x):
        q, k, v = self.qkv(qk.rms_norm(x, self.gain)).unflatten(-1, (3, 2, 64)).unbind(2)
        return x + self.out(qk.attention(q, k, v, causal=True).flatten(2))


def draw():
    """Each sequence is one block of scales, so sharding the batch changes no rounding to FP8."""
    torch.manual_seed(0)
    model = torch.nn.Sequential(Block(), Block())
    qk.nn.convert_to_fp8(model, scaling="block")
    return model, torch.randn(RANKS, 128, 128)


def run_rank(rank, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    store = dist.FileStore(str(folder / "store"), RANKS)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=RANKS)
    model, x = draw()
    mesh = init_device_mesh("cpu", (RANKS,))
    for module in *model, model:
        fully_shard(module, mesh=mesh)
    model(x[rank, None]).square().mean().backward()
    torch.save([each.grad.full_tensor() for each in model.parameters()], folder / f"{rank}.pt")
    dist.destroy_process_group()


def test_every_rank_gets_the_gradients_of_one_process(tmp_path):
    torch.multiprocessing.spawn(run_rank, (tmp_path,), RANKS)
    model, x = draw()
    model(x).square().mean().backward()
    for rank in range(RANKS):
        for got, want in zip(torch.load(tmp_path / f"{rank}.pt"), model.parameters(), strict=True):
            assert relative_error(got, want.grad.double()) < 1e-5
