# torch 2.13.0, 4 CPU devices: A sum of norms along a split dimension is taken on each rank's own
# norms, as if a pending norm were linear.
import os
import tempfile
import torch
import torch.distributed as dist
from torch.distributed.tensor import DeviceMesh, Replicate, Shard, distribute_tensor
from torch.testing import assert_close

def main(rank, store):
    dist.init_process_group('gloo', f"file://{store}/store", rank=rank, world_size=4)
    t = torch.arange(888, 1650) ** 2 * 7919 % 1000003 * 104729 % 10007
    t2 = ((t.argsort(stable=True).double() + 0.1 + 0.024) / 762 * 2 + -1).to(torch.float32)
    mesh = DeviceMesh('cpu', [[0, 1], [2, 3]])
    tensor = distribute_tensor(t2.reshape((254, 3, 1)), mesh, [Shard(0), Replicate()])
    tensor.requires_grad_()
    scalar = distribute_tensor(torch.tensor(0.624), mesh, [Replicate(), Replicate()])
    indices = distribute_tensor(torch.tensor([14, 5, 12]), mesh, [Replicate(), Replicate()])
    t3 = torch.linalg.vector_norm(tensor, dim=0).sum(0)
    result = torch.zeros_like(t3)
    result.copy_(t3)
    t4 = torch.tensor([-3.0])
    (result * distribute_tensor(t4, mesh, [Replicate(), Replicate()])).sum().backward()
    grad = tensor.grad
    assert_close(result.full_tensor()[0].item(), 27.5985122, rtol=0, atol=0.0012)
    dist.barrier()

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.multiprocessing.start_processes(main, [tempfile.mkdtemp()], 4, start_method="fork")
