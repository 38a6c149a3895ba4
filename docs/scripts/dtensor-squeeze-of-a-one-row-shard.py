# torch 2.9.0, 4 CPU devices: `squeeze()` also drops a dimension of which each rank holds one row,
# and does not say so.
import os
import tempfile
import torch
import torch.distributed as dist
from torch.distributed.tensor import DeviceMesh, Replicate, Shard, distribute_tensor
from torch.testing import assert_close

def main(rank, store):
    dist.init_process_group('gloo', f"file://{store}/store", rank=rank, world_size=4)
    t = torch.tensor([[-0.62833333, -0.12833333, -0.795, 0.038333334, 0.53833336, 0.705],
        [0.87166667, -0.46166667, -0.295, -0.96166664, 0.205, 0.37166667]])
    mesh = DeviceMesh('cpu', [[0, 1], [2, 3]])
    tensor = distribute_tensor(t, mesh, [Shard(0), Shard(1)])
    tensor.requires_grad_()
    scalar = distribute_tensor(torch.tensor(0.73), mesh, [Replicate(), Replicate()])
    indices = distribute_tensor(torch.tensor([5, 12, 3]), mesh, [Replicate(), Replicate()])
    result = tensor.unsqueeze(1).squeeze()
    t2 = torch.tensor([[2.0, -6.0, 5.0, -4.0, 4.0, -3.0], [2.0, -1.0, -8.0, 7.0, -6.0, 5.0]])
    (result * distribute_tensor(t2, mesh, [Replicate(), Replicate()])).sum().backward()
    grad = tensor.grad
    assert result.full_tensor().shape == (2, 6)
    assert_close(result.full_tensor()[0, 0], torch.tensor(-0.62833333), rtol=0.0001, atol=0.0001)
    dist.barrier()

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.multiprocessing.start_processes(main, [tempfile.mkdtemp()], 4, start_method="fork")
