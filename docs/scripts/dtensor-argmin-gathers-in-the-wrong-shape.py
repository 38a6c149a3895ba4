# torch 2.13.0, 4 CPU devices: `masked.argmin` along a split last dimension raises when it gathers
# the ranks' candidates.
import os
import tempfile
import torch
import torch.distributed as dist
from torch.distributed.tensor import DeviceMesh, Replicate, Shard, distribute_tensor
from torch.testing import assert_close

def main(rank, store):
    dist.init_process_group('gloo', f"file://{store}/store", rank=rank, world_size=4)
    t = torch.tensor([[[[3.53709, 7.45694]], [[7.83187, 7.94121]]], [[[1.79113, -7.82624]],
        [[0.827932, -5.63045]]], [[[-8.38759, 7.99643]], [[6.84324, -8.97775]]]])
    mesh = DeviceMesh('cpu', [[0, 1], [2, 3]])
    x_0 = distribute_tensor(t, mesh, [Shard(3), Replicate()])
    t2 = torch.tensor([[[[True]], [[True]]], [[[False]], [[False]]], [[[True]], [[False]]]])
    x_1 = distribute_tensor(t2, mesh, [Shard(1), Replicate()])
    t3 = x_1.clone()
    t4 = torch.broadcast_to(t3, (3, 2, 1, 2)).to(dtype=torch.bool).to(dtype=torch.bool)
    t5 = torch.tensor(torch.inf)
    result_0 = torch.argmin(torch.where(t4, x_0, t5), -1, False).to(dtype=torch.float32)
    assert_close(result_0.full_tensor()[0, 0, 0], torch.tensor(0.0), rtol=0.0001, atol=0.0001)
    dist.barrier()

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.multiprocessing.start_processes(main, [tempfile.mkdtemp()], 4, start_method="fork")
