# torch 2.16.0, 4 CPU devices: `max`, `amax` and `amin` over a split dimension can lose a NaN, since
# the ranks' results are joined by an `all_reduce` that drops it.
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
    mesh = DeviceMesh('cpu', [0, 1, 2, 3], preserve_rank_order=True)
    x_0 = distribute_tensor(t, mesh, [Shard(0)])
    result = torch.amax(x_0, dim=0, keepdim=False)
    assert_close(result.full_tensor()[0].item(), torch.nan, rtol=0, atol=1.3e-35, equal_nan=True)
    dist.barrier()

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.multiprocessing.start_processes(main, [tempfile.mkdtemp()], 4, start_method="fork")
