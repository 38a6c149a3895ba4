# torch 2.9.0, 2 CPU devices: `mean` over an unevenly split dimension is the mean of the ranks'
# means, or NaN if a shard is empty. The gradient of `var` uses it.
import os
import tempfile
import torch
import torch.distributed as dist
from torch.distributed.tensor import DeviceMesh, Replicate, Shard, distribute_tensor
from torch.testing import assert_close

def main(rank, store):
    dist.init_process_group('gloo', f"file://{store}/store", rank=rank, world_size=2)
    mesh = DeviceMesh('cpu', [0, 1])
    x_0 = distribute_tensor(torch.tensor([[0.5]]), mesh, [Shard(0)])
    x_0.requires_grad_()
    result = torch.mean(x_0)
    (result * distribute_tensor(torch.tensor(-6.0), mesh, [Replicate()])).sum().backward()
    grad_0 = x_0.grad
    assert_close(result.full_tensor().item(), 0.5, rtol=0, atol=2e-05)
    dist.barrier()

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.multiprocessing.start_processes(main, [tempfile.mkdtemp()], 2, start_method="fork")
