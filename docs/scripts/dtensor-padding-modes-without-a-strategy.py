# torch 2.16.0, 4 CPU devices: Padding by reflection or replication, and the backward pass of
# `hardtanh`, have no sharding strategy and raise NotImplementedError.
import os
import tempfile
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch.distributed.tensor import DeviceMesh, Replicate, Shard, distribute_tensor
from torch.testing import assert_close

def main(rank, store):
    dist.init_process_group('gloo', f"file://{store}/store", rank=rank, world_size=4)
    mesh = DeviceMesh('cpu', [0, 1, 2, 3], preserve_rank_order=True)
    x_0 = distribute_tensor((torch.arange(72) / 72 + 0.5).reshape((8, 3, 3)), mesh, [Shard(0)])
    x_0.requires_grad_()
    result = F.pad(x_0, (1, 2), mode='reflect')
    t = torch.arange(37, 181)
    t2 = (t * 7 + t // 16 * 5 + t // 49) % 16 + 1
    t3 = torch.where(t2 > 8, 8 - t2, t2).to(torch.float32)
    (result * distribute_tensor(t3.reshape((8, 3, 6)), mesh, [Replicate()])).sum().backward()
    grad_0 = x_0.grad
    assert_close(result.full_tensor()[0, 0, 0], torch.tensor(0.5138889), rtol=0.0001, atol=0.0001)
    assert_close(grad_0.full_tensor()[0, 0, 0], torch.tensor(6.0), rtol=0.0001, atol=0.0001)
    dist.barrier()

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.multiprocessing.start_processes(main, [tempfile.mkdtemp()], 4, start_method="fork")
