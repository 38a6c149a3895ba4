# torch 2.9.0, 4 CPU devices: `unbind` has no sharding strategy, and raises NotImplementedError.
import os
import tempfile
import torch
import torch.distributed as dist
from torch.distributed.tensor import DeviceMesh, Shard, distribute_tensor
from torch.testing import assert_close

def main(rank, store):
    dist.init_process_group('gloo', f"file://{store}/store", rank=rank, world_size=4)
    t = torch.tensor([[1.0, 8.0], [-7.0, 6.0], [-5.0, 4.0], [-3.0, 2.0]])
    mesh = DeviceMesh('cpu', [0, 1, 2, 3])
    base = distribute_tensor(t, mesh, [Shard(0)])
    t2, t3 = base.unbind(1)
    t2.copy_(t2 * 3)
    t3.copy_(t3 * -5)
    base.mul_(2)
    view_0 = t2 + 1
    view_1 = t3 + 1
    base + 1
    assert_close(base.full_tensor(), torch.tensor([[6.0, -80.0], [-42.0, -60.0], [-30.0, -40.0],
        [-18.0, -20.0]]), rtol=0, atol=0)
    assert_close(view_0.full_tensor(), torch.tensor([7.0, -41.0, -29.0, -17.0]), rtol=0, atol=0)
    assert_close(view_1.full_tensor(), torch.tensor([-79.0, -59.0, -39.0, -19.0]), rtol=0, atol=0)
    dist.barrier()

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.multiprocessing.start_processes(main, [tempfile.mkdtemp()], 4, start_method="fork")
