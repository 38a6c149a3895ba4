# torch 2.16.0, 4 CPU devices: Without `num_classes`, `one_hot` takes the number of classes from
# each rank's own shard, so the ranks disagree on the result's shape.
import os
import tempfile
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch.distributed.tensor import DeviceMesh, Shard, distribute_tensor

def main(rank, store):
    dist.init_process_group('gloo', f"file://{store}/store", rank=rank, world_size=4)
    t = torch.tensor([3, 0, 3, 9, 7, 3, 0, 3, 9, 7])
    mesh = DeviceMesh('cpu', [[0, 1], [2, 3]], preserve_rank_order=True)
    x_0 = distribute_tensor(t, mesh, [Shard(0), Shard(0)])
    result_0 = F.one_hot(x_0, num_classes=-1)
    assert (result_0.shape, result_0.dtype) == ((10, 10), torch.int64)
    dist.barrier()

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.multiprocessing.start_processes(main, [tempfile.mkdtemp()], 4, start_method="fork")
