# torch 2.13.0, 2 CPU devices: On a mesh whose ranks do not ascend along an axis, shards reach the
# wrong ranks, and checkpoints and results are wrong. Offsets follow the mesh, but collectives
# follow process groups, which sort their ranks.
import os
import tempfile
import torch
import torch.distributed as dist
from torch.distributed.tensor import DeviceMesh, Shard, distribute_tensor
from torch.testing import assert_close

def main(rank, store):
    dist.init_process_group('gloo', f"file://{store}/store", rank=rank, world_size=2)
    mesh = DeviceMesh('cpu', [1, 0])
    x = distribute_tensor(torch.tensor([1.0, -2.0]), mesh, [Shard(0)])
    if rank == 0:
        assert_close(x.to_local(), torch.tensor([-2.0]), rtol=0, atol=0)
    dist.barrier()

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.multiprocessing.start_processes(main, [tempfile.mkdtemp()], 2, start_method="fork")
