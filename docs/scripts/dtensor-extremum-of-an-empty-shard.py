# torch 2.16.0, 2 CPU devices: `max`, `amax`, `amin` and `argmax` over a split dimension raise on
# the ranks whose shard is empty, while the other ranks wait for them.
import os
import tempfile
import torch
import torch.distributed as dist
from torch.distributed.tensor import DeviceMesh, Replicate, Shard, distribute_tensor
from torch.testing import assert_close

def main(rank, store):
    dist.init_process_group('gloo', f"file://{store}/store", rank=rank, world_size=2)
    mesh = DeviceMesh('cpu', [0, 1], preserve_rank_order=True)
    x_0 = distribute_tensor(torch.tensor([[0.5]]), mesh, [Shard(0)])
    x_0.requires_grad_()
    result = torch.amax(x_0, dim=0, keepdim=False)
    (result * distribute_tensor(torch.tensor([-6.0]), mesh, [Replicate()])).sum().backward()
    grad_0 = x_0.grad
    assert_close(result.full_tensor(), torch.tensor([0.5]), rtol=0.0001, atol=0.0001)
    assert_close(grad_0.full_tensor(), torch.tensor([[-6.0]]), rtol=0.0001, atol=0.0001)
    dist.barrier()

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.multiprocessing.start_processes(main, [tempfile.mkdtemp()], 2, start_method="fork")
