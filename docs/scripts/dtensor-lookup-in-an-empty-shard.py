# torch 2.16.0, 4 CPU devices: `embedding` and `gather` raise on the ranks that hold no row of the
# table.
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
    x_0 = distribute_tensor((torch.arange(45) / 45 + 0.5).reshape((5, 9)), mesh, [Shard(0)])
    x_0.requires_grad_()
    t = torch.tensor([[14, 5, 12, 3, 10], [1, 8, 15, 6, 13], [4, 16, 8, 15, 6], [13, 4, 11, 2, 9],
        [16, 7, 14, 5, 12], [3, 10, 6, 13, 4], [11, 2, 9, 16, 7], [14, 5, 12, 3, 10]])
    x_1 = distribute_tensor(t, mesh, [Replicate()])
    result = F.embedding(x_1 % 5, x_0)
    t2 = torch.arange(37, 397)
    t3 = (t2 * 7 + t2 // 16 * 5 + t2 // 49) % 16 + 1
    t4 = torch.where(t3 > 8, 8 - t3, t3).to(torch.float32)
    (result * distribute_tensor(t4.reshape((8, 5, 9)), mesh, [Replicate()])).sum().backward()
    grad_0 = x_0.grad
    assert_close(result.full_tensor()[0, 0, 0], torch.tensor(1.3), rtol=0.0001, atol=0.0001)
    assert_close(grad_0.full_tensor()[0, 0], torch.tensor(-8.0), rtol=0.0001, atol=0.0001)
    dist.barrier()

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.multiprocessing.start_processes(main, [tempfile.mkdtemp()], 4, start_method="fork")
