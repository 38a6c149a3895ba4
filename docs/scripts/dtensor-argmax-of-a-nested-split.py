# torch 2.16.0, 4 CPU devices: `argmax` along a dimension that two mesh axes split gives wrong
# indices.
import os
import tempfile
import torch
import torch.distributed as dist
from torch.distributed.tensor import DeviceMesh, Shard, distribute_tensor
from torch.testing import assert_close

def main(rank, store):
    dist.init_process_group('gloo', f"file://{store}/store", rank=rank, world_size=4)
    t = torch.arange(1032) / 1032 + 0.5
    mesh = DeviceMesh('cpu', [[0, 1], [2, 3]], preserve_rank_order=True)
    x_0 = distribute_tensor(t.to(torch.bfloat16).reshape((129, 8)), mesh, [Shard(1), Shard(1)])
    x_0.requires_grad_()
    result = torch.argmax(x_0, dim=1, keepdim=False)
    assert_close(result.full_tensor()[64], torch.tensor(2))
    dist.barrier()

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.multiprocessing.start_processes(main, [tempfile.mkdtemp()], 4, start_method="fork")
