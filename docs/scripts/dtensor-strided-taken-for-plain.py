# torch 2.9.0, 4 CPU devices: `redistribute` takes a strided shard for a plain one of the same
# dimension, and so leaves it as it is, or moves the wrong elements.
import os
import tempfile
import torch
import torch.distributed as dist
from torch.distributed.tensor import DeviceMesh, DTensor, Replicate, Shard
from torch.distributed.tensor.placement_types import _StridedShard
from torch.testing import assert_close

def main(rank, store):
    dist.init_process_group('gloo', f"file://{store}/store", rank=rank, world_size=4)
    t = torch.tensor([[1.0, -2.0], [9.0, -10.0]])
    t2 = torch.tensor([[3.0, -4.0], [11.0, -12.0]])
    t3 = torch.tensor([[5.0, -6.0], [13.0, -14.0]])
    t4 = torch.tensor([[7.0, -8.0], [15.0, -16.0]])
    mesh = DeviceMesh('cpu', [[0], [1], [2], [3]])
    x = DTensor.from_local([t, t2, t3, t4][rank], mesh, [_StridedShard(0, split_factor=2),
        Shard(0)], shape=(8, 2), stride=torch.empty((8, 2)).stride())
    moved = x.redistribute(mesh, [Shard(0), Replicate()])
    clone = x.clone()
    whole = x.full_tensor()
    if rank == 0:
        assert_close(moved.to_local(), torch.tensor([[1.0, -2.0], [3.0, -4.0]]), rtol=0, atol=0)
    dist.barrier()

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.multiprocessing.start_processes(main, [tempfile.mkdtemp()], 4, start_method="fork")
