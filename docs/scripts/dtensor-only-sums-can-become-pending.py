# torch 2.9.0, 4 CPU devices: An operator that joins a pending maximum, minimum or mean with a
# replicated tensor fails an assertion.
import os
import tempfile
import torch
import torch.distributed as dist
from torch.distributed.tensor import DeviceMesh, Replicate, Shard, distribute_tensor
from torch.testing import assert_close

def main(rank, store):
    dist.init_process_group('gloo', f"file://{store}/store", rank=rank, world_size=4)
    t = torch.tensor([[0.386, -0.28066668], [0.052666668, -0.94733334], [0.71933335, -0.614]])
    mesh = DeviceMesh('cpu', [[0, 1], [2, 3]])
    tensor = distribute_tensor(t, mesh, [Shard(1), Replicate()])
    tensor.requires_grad_()
    scalar = distribute_tensor(torch.tensor(0.658), mesh, [Replicate(), Replicate()])
    indices = distribute_tensor(torch.tensor([8, 15, 6]), mesh, [Replicate(), Replicate()])
    t2 = tensor.amax(1)
    result = torch.cat([t2, t2 * 2], 0)
    t3 = torch.tensor([6.0, -5.0, 4.0, -3.0, 2.0, -1.0])
    (result * distribute_tensor(t3, mesh, [Replicate(), Replicate()])).sum().backward()
    grad = tensor.grad
    assert_close(result.full_tensor()[0], torch.tensor(0.386), rtol=0.0001, atol=0.0001)
    assert_close(grad.full_tensor()[0, 0], torch.tensor(0.0), rtol=0.0001, atol=0.0001)
    dist.barrier()

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.multiprocessing.start_processes(main, [tempfile.mkdtemp()], 4, start_method="fork")
