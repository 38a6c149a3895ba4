# torch 2.16.0, 4 CPU devices: `batch_norm` raises on the ranks that are left with no channel.
import os
import tempfile
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch.distributed.tensor import DeviceMesh, Replicate, Shard, distribute_tensor
from torch.testing import assert_close

def main(rank, store):
    dist.init_process_group('gloo', f"file://{store}/store", rank=rank, world_size=4)
    mesh = DeviceMesh('cpu', [0, 1, 2, 3], preserve_rank_order=True)
    x_0 = distribute_tensor((torch.arange(15) / 15 + 0.5).reshape((3, 5)), mesh, [Shard(1)])
    x_0.requires_grad_()
    t = torch.tensor([0.5625, 0.7625, 0.9625, 1.1625, 1.3625])
    x_1 = distribute_tensor(t, mesh, [Replicate()])
    x_1.requires_grad_()
    x_2 = distribute_tensor(torch.tensor([0.625, 0.825, 1.025, 1.225, 1.425]), mesh, [Shard(0)])
    x_2.requires_grad_()
    result = F.batch_norm(x_0, None, None, weight=x_1, bias=x_2, training=True, eps=0.1)
    t2 = torch.tensor([[-6.0, 5.0, -4.0, 3.0, -2.0], [1.0, 8.0, -7.0, 6.0, -5.0], [4.0, -8.0, 8.0,
        -7.0, 6.0]])
    (result * distribute_tensor(t2, mesh, [Replicate()])).sum().backward()
    grad_0 = x_0.grad
    grad_1 = x_1.grad
    grad_2 = x_2.grad
    assert_close(result.full_tensor()[0, 0], torch.tensor(0.17559886), rtol=0.0001, atol=0.0001)
    assert_close(grad_0.full_tensor()[0, 0], torch.tensor(-4.7713017), rtol=0.0001, atol=0.0001)
    assert_close(grad_1.full_tensor()[0], torch.tensor(7.989355), rtol=0.0001, atol=0.0001)
    assert_close(grad_2.full_tensor()[0], torch.tensor(-1.0), rtol=0.0001, atol=0.0001)
    dist.barrier()

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.multiprocessing.start_processes(main, [tempfile.mkdtemp()], 4, start_method="fork")
