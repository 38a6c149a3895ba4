# torch 2.16.0, 2 CPU devices: `mse_loss` of unevenly split operands is the mean of the ranks'
# means, or NaN if a shard is empty.
import os
import tempfile
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch.distributed.tensor import DeviceMesh, Replicate, Shard, distribute_tensor
from torch.testing import assert_close

def main(rank, store):
    dist.init_process_group('gloo', f"file://{store}/store", rank=rank, world_size=2)
    t = torch.tensor([[-0.93333334], [0.4], [-0.26666668]])
    mesh = DeviceMesh('cpu', [0, 1], preserve_rank_order=True)
    x_0 = distribute_tensor(t, mesh, [Shard(0)])
    x_0.requires_grad_()
    t2 = torch.tensor([[-0.266], [0.40066665], [-0.93266666]])
    x_1 = distribute_tensor(t2, mesh, [Shard(0)])
    x_1.requires_grad_()
    result = F.mse_loss(x_0, x_1)
    (result * distribute_tensor(torch.tensor(-6.0), mesh, [Replicate()])).sum().backward()
    grad_0 = x_0.grad
    grad_1 = x_1.grad
    assert_close(result.full_tensor().item(), 0.296296732, rtol=0, atol=1.7e-05)
    dist.barrier()

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.multiprocessing.start_processes(main, [tempfile.mkdtemp()], 2, start_method="fork")
