# torch 2.9.0, 4 CPU devices: The indices that `max` returns along a split dimension count from the
# start of a shard.
import os
import tempfile
import torch
import torch.distributed as dist
from torch.distributed.tensor import DeviceMesh, Shard, distribute_tensor
from torch.testing import assert_close

def main(rank, store):
    dist.init_process_group('gloo', f"file://{store}/store", rank=rank, world_size=4)
    mesh = DeviceMesh('cpu', [0, 1, 2, 3])
    x_0 = distribute_tensor((torch.arange(16) / 16 + 0.5).reshape((8, 2)), mesh, [Shard(0)])
    x_0.requires_grad_()
    assert_close(x_0.max(dim=0, keepdim=False)[1].full_tensor(), torch.tensor([7, 7]))
    dist.barrier()

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.multiprocessing.start_processes(main, [tempfile.mkdtemp()], 4, start_method="fork")
