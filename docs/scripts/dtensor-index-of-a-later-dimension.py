# torch 2.9.0, 4 CPU devices: The backward pass of `x[:, i]` raises.
import os
import tempfile
import torch
import torch.distributed as dist
from torch.distributed.tensor import DeviceMesh, Replicate, Shard, distribute_tensor
from torch.testing import assert_close

def main(rank, store):
    dist.init_process_group('gloo', f"file://{store}/store", rank=rank, world_size=4)
    t = torch.tensor([[[0.23094444, 0.6753889, 0.3976111, -0.26905555], [0.2865, 0.119833335,
        0.7865, 0.73094445], [-0.7135, -0.49127778, 0.8976111, -0.65794444], [-0.54683334,
        -0.76905555, 0.45316666, -0.38016668], [0.34205556, 0.56427777, -0.43572223, -0.88016665],
        [-0.10238889, -0.046833333, 0.50872225, 0.95316666], [0.61983335, -0.3246111, -0.99127775,
        0.17538889], [-0.6023889, -0.15794444, -0.2135, 0.008722222], [-0.8246111, 0.064277776,
        0.84205556, -0.93572223]]])
    mesh = DeviceMesh('cpu', [0, 1, 2, 3])
    tensor = distribute_tensor(t, mesh, [Shard(2)])
    tensor.requires_grad_()
    scalar = distribute_tensor(torch.tensor(0.657), mesh, [Replicate()])
    indices = distribute_tensor(torch.tensor([6, 13, 4]), mesh, [Replicate()])
    result = tensor.sum(2)[:, indices % 9]
    t2 = torch.tensor([[8.0, -7.0, 6.0]])
    (result * distribute_tensor(t2, mesh, [Replicate()])).sum().backward()
    grad = tensor.grad
    assert_close(result.full_tensor()[0, 0], torch.tensor(-0.52066666), rtol=0.0001, atol=0.0001)
    assert_close(grad.full_tensor()[0, 0, 0], torch.tensor(0.0), rtol=0.0001, atol=0.0001)
    dist.barrier()

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.multiprocessing.start_processes(main, [tempfile.mkdtemp()], 4, start_method="fork")
