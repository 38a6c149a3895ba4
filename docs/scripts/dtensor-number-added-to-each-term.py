# torch 2.9.0, 4 CPU devices: A number that is added to a pending sum or norm is added once on every
# rank.
import os
import tempfile
import torch
import torch.distributed as dist
from torch.distributed.tensor import DeviceMesh, Replicate, Shard, distribute_tensor
from torch.testing import assert_close

def main(rank, store):
    dist.init_process_group('gloo', f"file://{store}/store", rank=rank, world_size=4)
    t = torch.tensor([[[-0.090125, -0.215125, -0.965125, 0.159875, 0.534875, -0.465125, 0.284875,
        0.409875], [-0.840125, 0.784875, -0.590125, 0.034875, 0.909875, -0.715125, -0.340125,
        0.659875]]])
    mesh = DeviceMesh('cpu', [0, 1, 2, 3])
    tensor = distribute_tensor(t, mesh, [Shard(2)])
    tensor.requires_grad_()
    scalar = distribute_tensor(torch.tensor(0.779), mesh, [Replicate()])
    indices = distribute_tensor(torch.tensor([2, 14, 5]), mesh, [Replicate()])
    result = tensor.sum(2) + 3
    (result * distribute_tensor(torch.tensor([[4.0, -3.0]]), mesh, [Replicate()])).sum().backward()
    grad = tensor.grad
    assert_close(result.full_tensor()[0, 0].item(), 2.65399998, rtol=0, atol=5.8e-05)
    dist.barrier()

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.multiprocessing.start_processes(main, [tempfile.mkdtemp()], 4, start_method="fork")
