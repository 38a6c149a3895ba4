# torch 2.9.0, 4 CPU devices: Distributing or gathering raises if a shard that is empty in one
# dimension must be padded in an earlier one, since `pad` refuses an empty dimension.
import os
import tempfile
import torch
import torch.distributed as dist
from torch.distributed.tensor import DeviceMesh, Shard, distribute_tensor
from torch.testing import assert_close

def main(rank, store):
    dist.init_process_group('gloo', f"file://{store}/store", rank=rank, world_size=4)
    mesh = DeviceMesh('cpu', [[0, 1], [2, 3]])
    x = distribute_tensor(torch.tensor([[1.0]]), mesh, [Shard(1), Shard(0)])
    assert_close(x.full_tensor(), torch.tensor([[1.0]]), rtol=0, atol=0)
    dist.barrier()

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.multiprocessing.start_processes(main, [tempfile.mkdtemp()], 4, start_method="fork")
