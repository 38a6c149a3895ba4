# torch 2.16.0, 4 CPU devices: Flattening a strided shard into an earlier dimension loses its split
# factor, so its elements come back in the wrong order.
import os
import tempfile
import torch
import torch.distributed as dist
from torch.distributed.tensor import DeviceMesh, DTensor, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.placement_types import _StridedShard
from torch.testing import assert_close

def main(rank, store):
    dist.init_process_group('gloo', f"file://{store}/store", rank=rank, world_size=4)
    t = torch.tensor([[-0.9875, -0.1125], [0.5125, -0.2375]])
    t2 = torch.tensor([[-0.3625, 0.7625], [0.6375, 0.8875]])
    t3 = torch.tensor([[-0.4875, 0.1375], [-0.7375, -0.8625]])
    t4 = torch.tensor([[0.2625, 0.0125], [0.3875, -0.6125]])
    mesh = DeviceMesh('cpu', [[0], [1], [2], [3]], preserve_rank_order=True)
    tensor = DTensor.from_local([t, t2, t3, t4][rank], mesh, [_StridedShard(1, split_factor=2),
        Shard(1)], shape=(2, 8), stride=torch.empty((2, 8)).stride())
    scalar = distribute_tensor(torch.tensor(0.6), mesh, [Replicate(), Replicate()])
    indices = distribute_tensor(torch.tensor([1, 8, 15]), mesh, [Replicate(), Replicate()])
    result = tensor.flatten()
    assert_close(result.full_tensor()[9].item(), 0.637499988, rtol=0, atol=1.1e-05)
    dist.barrier()

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.multiprocessing.start_processes(main, [tempfile.mkdtemp()], 4, start_method="fork")
