# torch 2.9.0, 2 CPU devices: `pad` reports the shape of an earlier call that differs only in the
# padding.
import os
import tempfile
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch.distributed.tensor import DeviceMesh, Shard, distribute_tensor

def main(rank, store):
    dist.init_process_group('gloo', f"file://{store}/store", rank=rank, world_size=2)
    t = torch.tensor([[0.5, 0.625], [0.75, 0.875], [1.0, 1.125], [1.25, 1.375]])
    mesh = DeviceMesh('cpu', [0, 1])
    x_0 = distribute_tensor(t, mesh, [Shard(0)])
    x_0.requires_grad_()
    by_1 = F.pad(x_0.detach(), (0, 1))
    by_3 = F.pad(x_0.detach(), (0, 3))
    assert by_3.shape == (4, 5)
    dist.barrier()

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.multiprocessing.start_processes(main, [tempfile.mkdtemp()], 2, start_method="fork")
