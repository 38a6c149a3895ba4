# torch 2.16.0, 4 CPU devices: Pooling raises on the ranks that are left with no channel.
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
    x_0 = distribute_tensor((torch.arange(90) / 90 + 0.5).reshape((2, 5, 3, 3)), mesh, [Shard(1)])
    x_0.requires_grad_()
    result = F.max_pool2d(x_0, 2, stride=2, padding=0, dilation=1, ceil_mode=False,
        return_indices=False)
    t = torch.tensor([[[[-6.0]], [[5.0]], [[-4.0]], [[3.0]], [[-2.0]]], [[[1.0]], [[8.0]],
        [[-7.0]], [[6.0]], [[-5.0]]]])
    (result * distribute_tensor(t, mesh, [Replicate()])).sum().backward()
    grad_0 = x_0.grad
    assert_close(result.full_tensor()[0, 0, 0, 0], torch.tensor(0.54444444), rtol=0.0001,
        atol=0.0001)
    assert_close(grad_0.full_tensor()[0, 0, 0, 0], torch.tensor(0.0), rtol=0.0001, atol=0.0001)
    dist.barrier()

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.multiprocessing.start_processes(main, [tempfile.mkdtemp()], 4, start_method="fork")
