# torch 2.16.0, 4 CPU devices: `addmv` raises if its bias and its product are split differently:
# neither is redistributed.
import os
import tempfile
import torch
import torch.distributed as dist
from torch.distributed.tensor import DeviceMesh, Replicate, Shard, distribute_tensor
from torch.testing import assert_close

def main(rank, store):
    dist.init_process_group('gloo', f"file://{store}/store", rank=rank, world_size=4)
    mesh = DeviceMesh('cpu', [0, 1, 2, 3], preserve_rank_order=True)
    x_0 = distribute_tensor(torch.tensor([-4, 0, -6, 9, -8]).repeat(5)[:20], mesh, [Shard(0)])
    t = torch.tensor([-5, -5, -4, 2, -9, -3, 1, -7, -9, 5, 1, 3, 5, 1, 6, 7, 1, 6, -8, 7, 7, 1, 2,
        -7, -7, -8, 2, 1, -1, 4, -4, -1, -2, -7, -1, -4, 0, 7, -1, -4, 7, 7, 5, -4, -8, 1, 4, -6,
        4, -8])
    x_1 = distribute_tensor(t.repeat(5)[:200].reshape((20, 10)), mesh, [Replicate()])
    x_2 = distribute_tensor(torch.tensor([5, 3, 4, 4, 5, -6, 1, 4, 4, 2]), mesh, [Replicate()])
    result_0 = torch.addmv(x_0, x_1, x_2, beta=0.2, alpha=0.6)
    assert_close(result_0.full_tensor()[0], torch.tensor(0))
    dist.barrier()

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.multiprocessing.start_processes(main, [tempfile.mkdtemp()], 4, start_method="fork")
