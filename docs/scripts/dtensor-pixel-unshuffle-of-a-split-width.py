# torch 2.13.0, 4 CPU devices: `pixel_unshuffle` runs on each rank's part of a split width, and
# raises if the factor does not divide that.
import os
import tempfile
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch.distributed.tensor import DeviceMesh, Shard, distribute_tensor
from torch.testing import assert_close

def main(rank, store):
    dist.init_process_group('gloo', f"file://{store}/store", rank=rank, world_size=4)
    t = torch.tensor([[[[-4, -9, -1, -6, -4, 2], [7, 4, -8, -4, 4, 2], [-6, 8, -1, 3, 4, -1], [-9,
        2, 3, 7, -4, 4], [6, -7, 3, 9, 4, -4], [0, -6, 9, -8, -5, -5]]]])
    mesh = DeviceMesh('cpu', [0, 1, 2, 3])
    x_0 = distribute_tensor(t, mesh, [Shard(3)])
    result_0 = F.pixel_unshuffle(x_0, downscale_factor=3)
    assert_close(result_0.full_tensor()[0, 0, 0, 0], torch.tensor(-4))
    dist.barrier()

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.multiprocessing.start_processes(main, [tempfile.mkdtemp()], 4, start_method="fork")
