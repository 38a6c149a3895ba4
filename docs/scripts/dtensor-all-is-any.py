# torch 2.9.0, 4 CPU devices: `all` over a split dimension is true if it holds on any one rank: the
# ranks' results are added.
import os
import tempfile
import torch
import torch.distributed as dist
from torch.distributed.tensor import DeviceMesh, Shard, distribute_tensor
from torch.testing import assert_close

def main(rank, store):
    dist.init_process_group('gloo', f"file://{store}/store", rank=rank, world_size=4)
    t = torch.tensor([[-0.9875, -torch.inf], [-0.4875, 0.2625], [-0.1125, 0.7625], [torch.inf,
        0.0125], [0.5125, torch.nan], [-0.7375, 0.3875], [-0.2375, 0.8875], [torch.nan, -0.6125]])
    mesh = DeviceMesh('cpu', [0, 1, 2, 3])
    x_0 = distribute_tensor(t, mesh, [Shard(0)])
    result = (x_0 > 0).all(dim=0, keepdim=False)
    assert_close(result.full_tensor(), torch.tensor([False, False]))
    dist.barrier()

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.multiprocessing.start_processes(main, [tempfile.mkdtemp()], 4, start_method="fork")
