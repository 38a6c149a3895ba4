# torch 2.16.0, 4 CPU devices: `addmm` and `baddbmm` of integers raise if the product is a pending
# sum: the bias is divided among the ranks, and so becomes a float.
import os
import tempfile
import torch
import torch.distributed as dist
from torch.distributed.tensor import DeviceMesh, Replicate, Shard, distribute_tensor
from torch.testing import assert_close

def main(rank, store):
    dist.init_process_group('gloo', f"file://{store}/store", rank=rank, world_size=4)
    mesh = DeviceMesh('cpu', [0, 1, 2, 3], preserve_rank_order=True)
    x_0 = distribute_tensor(torch.tensor([4]), mesh, [Replicate()])
    t = torch.tensor([[-8, -4, 4, 2], [-8, -4, 4, 2], [-8, -4, 4, 2], [-8, -4, 4, 2]])
    x_1 = distribute_tensor(t, mesh, [Replicate()])
    t2 = torch.tensor([[-6, 8, -1], [3, 4, -1], [-6, 8, -1], [3, 4, -1]])
    x_2 = distribute_tensor(t2, mesh, [Shard(0)])
    result_0 = torch.addmm(x_0, x_1, x_2, alpha=2, beta=3)
    assert_close(result_0.full_tensor()[0, 0], torch.tensor(48))
    dist.barrier()

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.multiprocessing.start_processes(main, [tempfile.mkdtemp()], 4, start_method="fork")
