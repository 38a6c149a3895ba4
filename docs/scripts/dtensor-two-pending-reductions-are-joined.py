# torch 2.9.0, 4 CPU devices: Two pending reductions of different kinds are added or multiplied term
# by term.
import os
import tempfile
import torch
import torch.distributed as dist
from torch.distributed.tensor import DeviceMesh, Replicate, Shard, distribute_tensor
from torch.testing import assert_close

def main(rank, store):
    dist.init_process_group('gloo', f"file://{store}/store", rank=rank, world_size=4)
    t = torch.arange(6882, 8418) ** 2 * 7919 % 1000003
    t2 = ((t * 104729 % 10007).argsort(stable=True).double() + 0.1 + 0.186) / 1536 * 2 + -1
    mesh = DeviceMesh('cpu', [[0, 1], [2, 3]])
    tensor = distribute_tensor(t2.to(torch.float32).reshape((256, 6)), mesh, [Shard(1), Shard(0)])
    tensor.requires_grad_()
    scalar = distribute_tensor(torch.tensor(0.786), mesh, [Replicate(), Replicate()])
    indices = distribute_tensor(torch.tensor([1, 8, 15]), mesh, [Replicate(), Replicate()])
    result = tensor.mean(1) + tensor.sum()
    t3 = torch.arange(6919, 7175)
    t4 = (t3 * 7 + t3 // 16 * 5 + t3 // 49) % 16 + 1
    t5 = torch.where(t4 > 8, 8 - t4, t4).to(torch.float32)
    (result * distribute_tensor(t5, mesh, [Replicate(), Replicate()])).sum().backward()
    grad = tensor.grad
    assert_close(result.full_tensor()[31].item(), -0.946294013, rtol=0, atol=0.00088)
    dist.barrier()

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.multiprocessing.start_processes(main, [tempfile.mkdtemp()], 4, start_method="fork")
