# torch 2.16.0, 4 CPU devices: `embedding` and `gather` from a table split by rows raise if a second
# mesh axis splits the table or the indices, since one mask serves both axes.
import os
import tempfile
import torch
import torch.distributed as dist
from torch.distributed.tensor import DeviceMesh, Replicate, Shard, distribute_tensor
from torch.testing import assert_close

def main(rank, store):
    dist.init_process_group('gloo', f"file://{store}/store", rank=rank, world_size=4)
    t = torch.arange(64)
    mesh = DeviceMesh('cpu', [[0, 1], [2, 3]], preserve_rank_order=True)
    x_0 = distribute_tensor((t / 64 + 0.5).reshape((8, 8)), mesh, [Shard(0), Shard(0)])
    x_0.requires_grad_()
    t2 = torch.tensor([[14, 5, 12, 3, 10, 1, 8, 15]])
    x_1 = distribute_tensor(t2, mesh, [Replicate(), Replicate()])
    result = x_0.gather(0, x_1 % 8)
    t3 = torch.tensor([[-6.0, 5.0, -4.0, 3.0, -2.0, 1.0, 8.0, -7.0]])
    (result * distribute_tensor(t3, mesh, [Replicate(), Replicate()])).sum().backward()
    grad_0 = x_0.grad
    assert_close(result.full_tensor()[0, 0], torch.tensor(1.25), rtol=0.0001, atol=0.0001)
    assert_close(grad_0.full_tensor()[0, 0], torch.tensor(0.0), rtol=0.0001, atol=0.0001)
    dist.barrier()

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.multiprocessing.start_processes(main, [tempfile.mkdtemp()], 4, start_method="fork")
