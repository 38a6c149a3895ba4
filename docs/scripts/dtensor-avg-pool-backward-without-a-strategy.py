# torch 2.13.0, 2 CPU devices: Some operators have no sharding strategy, and raise
# NotImplementedError: the backward passes of `avg_pool2d` and `hardtanh`, and padding by reflection
# or replication.
import os
import tempfile
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch.distributed.tensor import DeviceMesh, Replicate, Shard, distribute_tensor
from torch.testing import assert_close

def main(rank, store):
    dist.init_process_group('gloo', f"file://{store}/store", rank=rank, world_size=2)
    mesh = DeviceMesh('cpu', [0, 1])
    x_0 = distribute_tensor((torch.arange(18) / 18 + 0.5).reshape((2, 1, 3, 3)), mesh, [Shard(0)])
    x_0.requires_grad_()
    result = F.avg_pool2d(x_0, kernel_size=2, stride=2, padding=0, count_include_pad=True)
    t = torch.tensor([[[[-6.0]]], [[[5.0]]]])
    (result * distribute_tensor(t, mesh, [Replicate()])).sum().backward()
    grad_0 = x_0.grad
    assert_close(result.full_tensor()[0, 0, 0, 0], torch.tensor(0.61111116), rtol=0.0001,
        atol=0.0001)
    assert_close(grad_0.full_tensor()[0, 0, 0, 0], torch.tensor(-1.5), rtol=0.0001, atol=0.0001)
    dist.barrier()

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.multiprocessing.start_processes(main, [tempfile.mkdtemp()], 2, start_method="fork")
