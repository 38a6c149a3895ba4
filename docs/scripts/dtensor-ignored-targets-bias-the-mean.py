# torch 2.13.0, 4 CPU devices: With `ignore_index`, `cross_entropy` of a split batch is the mean of
# the ranks' means, and NaN if a rank has only ignored targets.
import os
import tempfile
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch.distributed.tensor import DeviceMesh, Replicate, Shard, distribute_tensor
from torch.testing import assert_close

def main(rank, store):
    dist.init_process_group('gloo', f"file://{store}/store", rank=rank, world_size=4)
    mesh = DeviceMesh('cpu', [0, 1, 2, 3])
    x_0 = distribute_tensor((torch.arange(24) / 24 + 0.5).reshape((8, 3)), mesh, [Shard(0)])
    x_0.requires_grad_()
    x_1 = distribute_tensor(torch.tensor([1, 8, 15, 6, 13, 4, 11, 2]), mesh, [Replicate()])
    result = F.cross_entropy(x_0, x_1 % 3, ignore_index=1)
    (result * distribute_tensor(torch.tensor(-6.0), mesh, [Replicate()])).sum().backward()
    grad_0 = x_0.grad
    assert_close(result.full_tensor().item(), 1.09085761, rtol=0, atol=2.8e-05)
    dist.barrier()

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.multiprocessing.start_processes(main, [tempfile.mkdtemp()], 4, start_method="fork")
