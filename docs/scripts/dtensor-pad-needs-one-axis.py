# torch 2.9.0, 2 CPU devices: `pad` raises on a mesh of more than one axis: its strategy has a
# single placement.
import os
import tempfile
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch.distributed.tensor import DeviceMesh, Replicate, Shard, distribute_tensor
from torch.testing import assert_close

def main(rank, store):
    dist.init_process_group('gloo', f"file://{store}/store", rank=rank, world_size=2)
    mesh = DeviceMesh('cpu', [[0], [1]])
    x_0 = distribute_tensor(torch.tensor([[0.5], [1.0]]), mesh, [Shard(0), Replicate()])
    x_0.requires_grad_()
    result = F.pad(x_0, (1, 2, 0, 1), value=7)
    t = torch.tensor([[-6.0, 5.0, -4.0, 3.0], [-2.0, 1.0, 8.0, -7.0], [6.0, -5.0, 4.0, -8.0]])
    (result * distribute_tensor(t, mesh, [Replicate(), Replicate()])).sum().backward()
    grad_0 = x_0.grad
    assert_close(result.full_tensor()[0, 0], torch.tensor(7.0), rtol=0.0001, atol=0.0001)
    assert_close(grad_0.full_tensor()[0, 0], torch.tensor(5.0), rtol=0.0001, atol=0.0001)
    dist.barrier()

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.multiprocessing.start_processes(main, [tempfile.mkdtemp()], 2, start_method="fork")
