# torch 2.16.0, 4 CPU devices: The backward pass of the norm of a pending sum raises, because it
# updates a pending tensor in place.
import os
import tempfile
import torch
import torch.distributed as dist
from torch.distributed.tensor import DeviceMesh, Replicate, Shard, distribute_tensor
from torch.testing import assert_close

def main(rank, store):
    dist.init_process_group('gloo', f"file://{store}/store", rank=rank, world_size=4)
    t = torch.arange(6919, 6967) ** 2 * 7919
    t2 = ((t % 1000003 * 104729 % 10007).argsort(stable=True).double() + 0.1 + 0.187) / 48 * 2
    mesh = DeviceMesh('cpu', [0, 1, 2, 3], preserve_rank_order=True)
    tensor = distribute_tensor((t2 + -1).to(torch.float32).reshape((2, 8, 3)), mesh, [Shard(1)])
    tensor.requires_grad_()
    scalar = distribute_tensor(torch.tensor(0.787), mesh, [Replicate()])
    indices = distribute_tensor(torch.tensor([15, 6, 13]), mesh, [Replicate()])
    result = torch.linalg.vector_norm(tensor.mean(1), dim=1)
    (result * distribute_tensor(torch.tensor([-4.0, 3.0]), mesh, [Replicate()])).sum().backward()
    grad = tensor.grad
    assert_close(result.full_tensor()[0], torch.tensor(0.12816383), rtol=0.0001, atol=0.0001)
    assert_close(grad.full_tensor()[0, 0, 0], torch.tensor(0.42068553), rtol=0.0001, atol=0.0001)
    dist.barrier()

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.multiprocessing.start_processes(main, [tempfile.mkdtemp()], 4, start_method="fork")
