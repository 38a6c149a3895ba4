# torch 2.16.0, 4 CPU devices: An update in place of a pending reduction raises, since it would
# change the placements.
import os
import tempfile
import torch
import torch.distributed as dist
from torch.distributed.tensor import DeviceMesh, DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.testing import assert_close

def main(rank, store):
    dist.init_process_group('gloo', f"file://{store}/store", rank=rank, world_size=4)
    t = torch.tensor([[-0.8]])
    t2 = torch.tensor([[-0.8]])[1:1, 0:1]
    t3 = torch.tensor([[-0.798]])
    t4 = torch.tensor([[-0.798]])[1:1, 0:1]
    mesh = DeviceMesh('cpu', [[0, 1], [2, 3]], preserve_rank_order=True)
    tensor = DTensor.from_local([t, t2, t3, t4][rank], mesh, [Partial(), Shard(0)], shape=(1, 1),
        stride=torch.empty((1, 1)).stride())
    scalar = distribute_tensor(torch.tensor(0.6), mesh, [Replicate(), Replicate()])
    indices = distribute_tensor(torch.tensor([1, 8, 15]), mesh, [Replicate(), Replicate()])
    result = torch.zeros_like(tensor)
    result.copy_(tensor)
    assert_close(result.full_tensor(), torch.tensor([[-1.598]]), rtol=0.0001, atol=0.0001)
    dist.barrier()

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.multiprocessing.start_processes(main, [tempfile.mkdtemp()], 4, start_method="fork")
