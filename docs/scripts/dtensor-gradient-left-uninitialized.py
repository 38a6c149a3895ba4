# torch 2.9.0, 2 CPU devices: A gradient that is a pending sum on one axis and sharded on another
# holds uninitialized memory, if its strides are not its tensor's. Autograd copies it into a new
# tensor, and `copy_` into a `Partial` tensor does nothing.
import os
import tempfile
import torch
import torch.distributed as dist
from torch.distributed.tensor import DeviceMesh, Replicate, Shard, distribute_tensor
from torch.testing import assert_close

def main(rank, store):
    dist.init_process_group('gloo', f"file://{store}/store", rank=rank, world_size=2)
    t = torch.linspace(0.5, 1.5, 8)
    mesh = DeviceMesh('cpu', [[0], [1]])
    x_0 = distribute_tensor(t.reshape((2, 2, 2)), mesh, [Shard(1), Shard(2)])
    x_0.requires_grad_()
    t2 = torch.linspace(0.5625, 1.5, 12)
    x_1 = distribute_tensor(t2.reshape((2, 3, 2)), mesh, [Replicate(), Shard(2)])
    x_1.requires_grad_()
    t3 = torch.linspace(0.625, 1.5, 12)
    x_2 = distribute_tensor(t3.reshape((2, 3, 2)), mesh, [Replicate(), Replicate()])
    x_2.requires_grad_()
    result = (x_0 @ x_1.transpose(1, 2)).softmax(-1) @ x_2
    t4 = torch.tensor([[[-6.0, 5.0], [-4.0, 3.0]], [[-2.0, 1.0], [8.0, -7.0]]])
    (result * distribute_tensor(t4, mesh, [Replicate(), Replicate()])).sum().backward()
    grad_0 = x_0.grad
    grad_1 = x_1.grad
    grad_2 = x_2.grad
    assert_close(grad_1.full_tensor()[0, 0, 0].item(), 0.0603802895, rtol=0, atol=6.9e-05)
    dist.barrier()

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.multiprocessing.start_processes(main, [tempfile.mkdtemp()], 2, start_method="fork")
