# torch 2.9.0, 2 CPU devices: `stack` with `dim=-1` says that the new dimension is split, where the
# last one of its operands is.
import os
import tempfile
import torch
import torch.distributed as dist
from torch.distributed.tensor import DeviceMesh, Replicate, Shard, distribute_tensor
from torch.testing import assert_close

def main(rank, store):
    dist.init_process_group('gloo', f"file://{store}/store", rank=rank, world_size=2)
    t = torch.tensor([[-0.975, -torch.inf, 0.025, 0.775], [-0.475, 0.525, torch.nan, -0.225]])
    mesh = DeviceMesh('cpu', [[0], [1]])
    x_0 = distribute_tensor(t, mesh, [Replicate(), Replicate()])
    t2 = torch.tensor([[0.02525, -0.22475, torch.nan, -torch.inf], [-0.47475, -0.97475, 0.52525,
        0.77525]])
    x_1 = distribute_tensor(t2, mesh, [Shard(1), Replicate()])
    result = torch.stack([x_0, x_1], -1)
    assert result.full_tensor().shape == (2, 4, 2)
    assert_close(result.full_tensor()[0, 0, 0], torch.tensor(-0.975), rtol=0.0001, atol=0.0001)
    dist.barrier()

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.multiprocessing.start_processes(main, [tempfile.mkdtemp()], 2, start_method="fork")
