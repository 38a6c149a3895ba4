# torch 2.16.0, 2 CPU devices: An update in place, such as `copy_`, `add_` or an optimizer step,
# raises if the destination has fewer elements than shards in some dimension and the source has
# other placements.
import os
import tempfile
import torch
import torch.distributed as dist
from torch.distributed.tensor import DeviceMesh, Shard, distribute_tensor
from torch.testing import assert_close

def main(rank, store):
    dist.init_process_group('gloo', f"file://{store}/store", rank=rank, world_size=2)
    mesh = DeviceMesh('cpu', [0, 1], preserve_rank_order=True)
    dst = distribute_tensor(torch.tensor([[1.0, -2.0]]), mesh, [Shard(0)])
    src = distribute_tensor(torch.tensor([[-38.0, 39.0]]), mesh, [Shard(1)])
    dst.copy_(src)
    assert_close(dst.full_tensor(), torch.tensor([[-38.0, 39.0]]), rtol=0, atol=0)
    assert_close(src.full_tensor(), torch.tensor([[-38.0, 39.0]]), rtol=0, atol=0)
    dist.barrier()

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.multiprocessing.start_processes(main, [tempfile.mkdtemp()], 2, start_method="fork")
