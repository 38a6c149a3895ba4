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
    t = torch.tensor([[[0.5, 0.625], [0.75, 0.875]], [[1.0, 1.125], [1.25, 1.375]]])
    mesh = DeviceMesh('cpu', [[0], [1]])
    x_0 = distribute_tensor(t, mesh, [Shard(1), Shard(2)])
    x_0.requires_grad_()
    t2 = torch.tensor([[[0.5625, 0.6458333], [0.7291667, 0.8125], [0.8958334, 0.9791666]],
        [[1.0625, 1.1458333], [1.2291667, 1.3125], [1.3958333, 1.4791667]]])
    x_1 = distribute_tensor(t2, mesh, [Replicate(), Shard(2)])
    x_1.requires_grad_()
    t3 = torch.tensor([[[0.625, 0.7083333], [0.7916667, 0.875], [0.9583334, 1.0416666]], [[1.125,
        1.2083333], [1.2916667, 1.375], [1.4583333, 1.5416667]]])
    x_2 = distribute_tensor(t3, mesh, [Replicate(), Replicate()])
    x_2.requires_grad_()
    result = (x_0 @ x_1.transpose(1, 2)).softmax(-1) @ x_2
    t4 = torch.tensor([[[-6.0, 5.0], [-4.0, 3.0]], [[-2.0, 1.0], [8.0, -7.0]]])
    (result * distribute_tensor(t4, mesh, [Replicate(), Replicate()])).sum().backward()
    grad_0 = x_0.grad
    grad_1 = x_1.grad
    grad_2 = x_2.grad
    assert_close(grad_1.full_tensor()[0, 0, 0].item(), 0.0621407059, rtol=0, atol=3e-05)
    dist.barrier()

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.multiprocessing.start_processes(main, [tempfile.mkdtemp()], 2, start_method="fork")
