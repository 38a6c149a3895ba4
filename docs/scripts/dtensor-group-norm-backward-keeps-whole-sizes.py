# torch 2.13.0, 4 CPU devices: The backward pass of `group_norm` raises on split operands: each
# rank's part is given the sizes of the whole.
import os
import tempfile
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch.distributed.tensor import DeviceMesh, Replicate, Shard, distribute_tensor
from torch.testing import assert_close

def main(rank, store):
    dist.init_process_group('gloo', f"file://{store}/store", rank=rank, world_size=4)
    t = (torch.arange(5698, 22098) ** 2 * 7919 % 1000003 * 104729 % 10007).argsort(stable=True)
    t2 = ((t.double() + 0.1 + 0.154) / 16400 * 2 + 2896.0).to(torch.float32)
    mesh = DeviceMesh('cpu', [[0, 1], [2, 3]])
    x_0 = distribute_tensor(t2.reshape((4, 4, 1025)), mesh, [Shard(0), Shard(1)])
    x_0.requires_grad_()
    t3 = torch.tensor([2897.6655, 2896.1655, 2896.6655, 2897.1655])
    x_1 = distribute_tensor(t3, mesh, [Shard(0), Shard(0)])
    x_1.requires_grad_()
    t4 = torch.tensor([2896.0544, 2896.5544, 2897.0544, 2897.5544])
    x_2 = distribute_tensor(t4, mesh, [Shard(0), Shard(0)])
    x_2.requires_grad_()
    result = F.group_norm(x_0, 2, weight=x_1, bias=x_2, eps=0.1)
    t5 = torch.arange(5735, 22135)
    t6 = (t5 * 7 + t5 // 16 * 5 + t5 // 49) % 16 + 1
    t7 = torch.where(t6 > 8, 8 - t6, t6).to(torch.float32).reshape((4, 4, 1025))
    (result * distribute_tensor(t7, mesh, [Replicate(), Replicate()])).sum().backward()
    grad_0 = x_0.grad
    grad_1 = x_1.grad
    grad_2 = x_2.grad
    assert_close(result.full_tensor()[0, 0, 0], torch.tensor(2436.1267), rtol=0.0001, atol=0.0001)
    assert_close(grad_0.full_tensor()[0, 0, 0], torch.tensor(21910.54), rtol=0.0001, atol=0.0001)
    assert_close(grad_1.full_tensor()[0], torch.tensor(-87.127426), rtol=0.0001, atol=0.0001)
    assert_close(grad_2.full_tensor()[0], torch.tensor(430.0), rtol=0.0001, atol=0.0001)
    dist.barrier()

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.multiprocessing.start_processes(main, [tempfile.mkdtemp()], 4, start_method="fork")
