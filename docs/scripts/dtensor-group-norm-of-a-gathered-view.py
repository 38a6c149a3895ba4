# torch 2.13.0, 4 CPU devices: `group_norm` raises if its input has to be redistributed: the local
# tensor that comes of that is not contiguous.
import os
import tempfile
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch.distributed.tensor import DeviceMesh, Replicate, Shard, distribute_tensor
from torch.testing import assert_close

def main(rank, store):
    dist.init_process_group('gloo', f"file://{store}/store", rank=rank, world_size=4)
    t = torch.arange(12288)
    mesh = DeviceMesh('cpu', [0, 1, 2, 3])
    x_0 = distribute_tensor((t / 12288 + 0.8125).reshape((1024, 4, 3)), mesh, [Shard(2)])
    x_0.requires_grad_()
    x_1 = distribute_tensor(torch.tensor([0.5, 0.75, 1.0, 1.25]), mesh, [Replicate()])
    x_1.requires_grad_()
    x_2 = distribute_tensor(torch.tensor([0.875, 1.125, 1.375, 1.625]), mesh, [Shard(0)])
    x_2.requires_grad_()
    result = F.group_norm(x_0, 2, weight=x_1, bias=x_2, eps=0.1)
    t2 = torch.arange(8806, 21094)
    t3 = (t2 * 7 + t2 // 16 * 5 + t2 // 49) % 16 + 1
    t4 = torch.where(t3 > 8, 8 - t3, t3).to(torch.float32)
    (result * distribute_tensor(t4.reshape((1024, 4, 3)), mesh, [Replicate()])).sum().backward()
    grad_0 = x_0.grad
    grad_1 = x_1.grad
    grad_2 = x_2.grad
    assert_close(result.full_tensor()[0, 0, 0], torch.tensor(0.87467825), rtol=0.0001, atol=0.0001)
    assert_close(grad_0.full_tensor()[0, 0, 0], torch.tensor(-6.324555), rtol=0.0001, atol=0.0001)
    assert_close(grad_1.full_tensor()[0], torch.tensor(-0.2708638), rtol=0.0001, atol=0.0001)
    assert_close(grad_2.full_tensor()[0], torch.tensor(-811.0), rtol=0.0001, atol=0.0001)
    dist.barrier()

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.multiprocessing.start_processes(main, [tempfile.mkdtemp()], 4, start_method="fork")
