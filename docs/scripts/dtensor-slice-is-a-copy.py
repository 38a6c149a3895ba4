# torch 2.16.0, 2 CPU devices: A slice along a sharded dimension is a gathered copy, not a view: an
# update in place to the slice or to its base never reaches the other.
import os
import tempfile
import torch
import torch.distributed as dist
from torch.distributed.tensor import DeviceMesh, Shard, distribute_tensor
from torch.testing import assert_close

def main(rank, store):
    dist.init_process_group('gloo', f"file://{store}/store", rank=rank, world_size=2)
    mesh = DeviceMesh('cpu', [0, 1], preserve_rank_order=True)
    first = distribute_tensor(torch.tensor([1.0, 8.0]), mesh, [Shard(0)])
    tensor_1 = first[1:]
    tensor_1.mul_(-1)
    assert_close(first.full_tensor(), torch.tensor([1.0, -8.0]), rtol=0, atol=0)
    dist.barrier()

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.multiprocessing.start_processes(main, [tempfile.mkdtemp()], 2, start_method="fork")
