# torch 2.16.0, 2 CPU devices: An int16 tensor cannot be distributed or gathered: gloo has no such
# type.
import os
import tempfile
import torch
import torch.distributed as dist
from torch.distributed.tensor import DeviceMesh, Shard, distribute_tensor
from torch.testing import assert_close

def main(rank, store):
    dist.init_process_group('gloo', f"file://{store}/store", rank=rank, world_size=2)
    mesh = DeviceMesh('cpu', [0, 1], preserve_rank_order=True)
    x = distribute_tensor(torch.tensor([1, -2], dtype=torch.int16), mesh, [Shard(0)])
    assert_close(x.full_tensor(), torch.tensor([1, -2], dtype=torch.int16))
    dist.barrier()

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.multiprocessing.start_processes(main, [tempfile.mkdtemp()], 2, start_method="fork")
