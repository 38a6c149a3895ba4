# torch 2.16.0, 2 CPU devices: The gradient of `mse_loss` is too large by the number of shards, even
# if they are equal: each rank divides by the size of its own shard.
import os
import tempfile
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch.distributed.tensor import DeviceMesh, Replicate, Shard, distribute_tensor
from torch.testing import assert_close

def main(rank, store):
    dist.init_process_group('gloo', f"file://{store}/store", rank=rank, world_size=2)
    mesh = DeviceMesh('cpu', [0, 1], preserve_rank_order=True)
    x_0 = distribute_tensor(torch.tensor([[0.5], [1.0]]), mesh, [Shard(0)])
    x_0.requires_grad_()
    x_1 = distribute_tensor(torch.tensor([[0.5625], [1.0625]]), mesh, [Shard(0)])
    x_1.requires_grad_()
    result = F.mse_loss(x_0, x_1)
    (result * distribute_tensor(torch.tensor(-6.0), mesh, [Replicate()])).sum().backward()
    grad_0 = x_0.grad
    grad_1 = x_1.grad
    assert_close(grad_0.full_tensor()[0, 0].item(), 0.375, rtol=0, atol=0.00011)
    dist.barrier()

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.multiprocessing.start_processes(main, [tempfile.mkdtemp()], 2, start_method="fork")
