# torch 2.16.0, 4 CPU devices: `item` and `float` of a pending reduction give each rank's own term.
import os
import tempfile
import torch
import torch.distributed as dist
from torch.distributed.tensor import DeviceMesh, Shard, distribute_tensor

def main(rank, store):
    dist.init_process_group('gloo', f"file://{store}/store", rank=rank, world_size=4)
    mesh = DeviceMesh('cpu', [0, 1, 2, 3], preserve_rank_order=True)
    x = distribute_tensor(torch.tensor([[1.0, 8.0, -7.0, 6.0]]), mesh, [Shard(1)])
    assert torch.sum(x.cumsum(0)).item() == 8.0
    dist.barrier()

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.multiprocessing.start_processes(main, [tempfile.mkdtemp()], 4, start_method="fork")
