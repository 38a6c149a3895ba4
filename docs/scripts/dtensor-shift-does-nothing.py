# torch 2.16.0, 4 CPU devices: `x >> 2` returns `x`, sharded or not.
import os
import tempfile
import torch
import torch.distributed as dist
from torch.distributed.tensor import DeviceMesh, Replicate, Shard, distribute_tensor
from torch.testing import assert_close

def main(rank, store):
    dist.init_process_group('gloo', f"file://{store}/store", rank=rank, world_size=4)
    t = torch.arange(0, 16)
    t2 = t * 7919 % 4503599627370495 + 9007199254740992
    mesh = DeviceMesh('cpu', [0, 1, 2, 3], preserve_rank_order=True)
    x_0 = distribute_tensor(((t2 + 1) * (1 - t % 2 * 2)).reshape((8, 2)), mesh, [Shard(0)])
    t3 = torch.arange(0, 16)
    t4 = t3 * 7919 % 4503599627370495 + 9007199254740992
    x_1 = distribute_tensor(((t4 + 1) * (1 - t3 % 2 * 2)).reshape((8, 2)), mesh, [Replicate()])
    bitwise_and = torch.bitwise_and(x_0, x_1)
    bitwise_or = torch.bitwise_or(x_0, x_1)
    bitwise_xor = torch.bitwise_xor(x_0, x_1)
    maximum = torch.maximum(x_0, x_1)
    abs2 = torch.abs(x_0)
    bitwise_not = torch.bitwise_not(x_0)
    floor_division = torch.div(x_0, 7, rounding_mode='floor')
    truncating_division = torch.div(x_0, 7, rounding_mode='trunc')
    remainder = x_0 % 7
    fmod = torch.fmod(x_0, 7)
    right_shift = x_0.__rshift__(2)
    assert_close(right_shift.full_tensor()[0, 0], torch.tensor(2251799813685248))
    dist.barrier()

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.multiprocessing.start_processes(main, [tempfile.mkdtemp()], 4, start_method="fork")
