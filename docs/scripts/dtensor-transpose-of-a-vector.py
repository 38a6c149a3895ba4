# torch 2.9.0, 4 CPU devices: `t` of a split vector says that the result is split along dimension 1,
# which it does not have.
import os
import tempfile
import torch
import torch.distributed as dist
from torch.distributed.tensor import DeviceMesh, Shard, distribute_tensor
from torch.testing import assert_close

def main(rank, store):
    dist.init_process_group('gloo', f"file://{store}/store", rank=rank, world_size=4)
    t = torch.tensor([-7.40741, -6.416467, -6.944447, -6.0025015])
    mesh = DeviceMesh('cpu', [0, 1, 2, 3])
    x_0 = distribute_tensor(t, mesh, [Shard(0)])
    result_0 = torch.t(x_0)
    assert result_0.full_tensor().shape == (4,)
    assert_close(result_0.full_tensor()[0], torch.tensor(-7.40741), rtol=0.0001, atol=0.0001)
    dist.barrier()

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.multiprocessing.start_processes(main, [tempfile.mkdtemp()], 4, start_method="fork")
