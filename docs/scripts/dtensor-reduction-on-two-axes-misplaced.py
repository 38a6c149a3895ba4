# torch 2.16.0, 4 CPU devices: On a mesh of two axes, `argmax` and `logsumexp` can return placements
# that do not describe their shards, so the result cannot be gathered, and its gradient is wrong.
import os
import tempfile
import torch
import torch.distributed as dist
from torch.distributed.tensor import DeviceMesh, Replicate, Shard, distribute_tensor
from torch.testing import assert_close

def main(rank, store):
    dist.init_process_group('gloo', f"file://{store}/store", rank=rank, world_size=4)
    t = torch.tensor([[0.5, 0.625, 0.75, 0.875], [1.0, 1.125, 1.25, 1.375]])
    mesh = DeviceMesh('cpu', [[0, 1], [2, 3]], preserve_rank_order=True)
    x_0 = distribute_tensor(t, mesh, [Shard(1), Replicate()])
    x_0.requires_grad_()
    result = torch.logsumexp(x_0, dim=0, keepdim=True)
    t2 = torch.tensor([[-6.0, 5.0, -4.0, 3.0]])
    (result * distribute_tensor(t2, mesh, [Replicate(), Replicate()])).sum().backward()
    grad_0 = x_0.grad
    assert_close(grad_0.full_tensor()[0, 1].item(), 1.88770334, rtol=0, atol=0.00019)
    dist.barrier()

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.multiprocessing.start_processes(main, [tempfile.mkdtemp()], 4, start_method="fork")
