# torch 2.9.0, 2 CPU devices: `cumsum` along a split dimension that is given as -1 starts again in
# each shard.
import os
import tempfile
import torch
import torch.distributed as dist
from torch.distributed.tensor import DeviceMesh, Shard, distribute_tensor
from torch.testing import assert_close

def main(rank, store):
    dist.init_process_group('gloo', f"file://{store}/store", rank=rank, world_size=2)
    t = torch.tensor([[-0.98333335, -torch.inf, -0.31666666, 0.68333334, 0.18333334, torch.inf,
        0.35, -0.65, 0.85, 0.016666668, torch.nan, -0.48333332]])
    mesh = DeviceMesh('cpu', [0, 1])
    x_0 = distribute_tensor(t, mesh, [Shard(1)])
    result = torch.cumsum(x_0, dim=-1)
    assert_close(result.full_tensor()[0, 6].item(), torch.nan, rtol=0, atol=1.3e-35, equal_nan=True)
    dist.barrier()

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.multiprocessing.start_processes(main, [tempfile.mkdtemp()], 2, start_method="fork")
