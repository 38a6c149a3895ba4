# torch 2.16.0, 4 CPU devices: With `scale_grad_by_freq`, the gradient of `embedding` is scaled by
# how often each rank has an index, not the whole batch.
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
    x_0 = distribute_tensor((torch.arange(16) / 16 + 0.5).reshape((8, 2)), mesh, [Shard(0)])
    x_0.requires_grad_()
    t = torch.arange(37, 53)
    t2 = t * 7919 % 4503599627370495 + 9007199254740992
    x_1 = distribute_tensor(((t2 + 1) * (1 - t % 2 * 2)).reshape((8, 2)), mesh, [Shard(0)])
    result = F.embedding(x_1 % 8, x_0, scale_grad_by_freq=True)
    t3 = torch.tensor([[[-6.0, 5.0], [-4.0, 3.0]], [[-2.0, 1.0], [8.0, -7.0]], [[6.0, -5.0], [4.0,
        -8.0]], [[8.0, -7.0], [6.0, -5.0]], [[4.0, -3.0], [2.0, -1.0]], [[-8.0, 7.0], [-6.0, 5.0]],
        [[-4.0, 3.0], [-2.0, 6.0]], [[-5.0, 4.0], [-3.0, 2.0]]])
    (result * distribute_tensor(t3, mesh, [Replicate()])).sum().backward()
    grad_0 = x_0.grad
    assert_close(grad_0.full_tensor()[0, 0].item(), 1.0, rtol=0, atol=0.00027)
    dist.barrier()

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.multiprocessing.start_processes(main, [tempfile.mkdtemp()], 4, start_method="fork")
