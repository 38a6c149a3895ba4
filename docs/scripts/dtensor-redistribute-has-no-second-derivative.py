# torch 2.9.0, 4 CPU devices: The backward pass of `redistribute` cannot be differentiated, so a
# second derivative through it is missing or too small.
import os
import tempfile
import torch
import torch.distributed as dist
from torch.distributed.tensor import DeviceMesh, Replicate, Shard, distribute_tensor

def main(rank, store):
    dist.init_process_group('gloo', f"file://{store}/store", rank=rank, world_size=4)
    t = torch.tensor([[0.551, 0.051], [-0.449, 0.301], [-0.949, -0.699], [0.801, -0.199]])
    mesh = DeviceMesh('cpu', [0, 1, 2, 3])
    tensor = distribute_tensor(t, mesh, [Shard(0)])
    tensor.requires_grad_()
    scalar = distribute_tensor(torch.tensor(0.704), mesh, [Replicate()])
    indices = distribute_tensor(torch.tensor([7, 14, 5]), mesh, [Replicate()])
    t2 = tensor.redistribute(mesh, [Shard(0)])
    t3 = t2.sum(0).sin() * distribute_tensor(torch.tensor([5.0, -4.0]), mesh, [Replicate()])
    t4 = torch.autograd.grad((t3.sum(),), (tensor,), create_graph=True, allow_unused=False)
    t5 = torch.tensor([[8.0, -7.0], [6.0, -5.0], [4.0, -3.0], [2.0, -1.0]])
    (t4[0] * distribute_tensor(t5, mesh, [Replicate()])).sum().backward()
    second_derivative = tensor.grad
    assert second_derivative is not None
    dist.barrier()

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.multiprocessing.start_processes(main, [tempfile.mkdtemp()], 4, start_method="fork")
