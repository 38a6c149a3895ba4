# torch 2.16.0, 2 CPU devices: `topk` reports the shape of an earlier call that differs only in `k`.
import os
import tempfile
import torch
import torch.distributed as dist
from torch.distributed.tensor import DeviceMesh, Shard, distribute_tensor

def main(rank, store):
    dist.init_process_group('gloo', f"file://{store}/store", rank=rank, world_size=2)
    t = torch.tensor([[0.5, 0.6666667], [0.8333334, 1.0], [1.1666667, 1.3333333]])
    mesh = DeviceMesh('cpu', [0, 1], preserve_rank_order=True)
    x_0 = distribute_tensor(t, mesh, [Shard(1)])
    x_0.requires_grad_()
    x_0.detach().topk(1, 0)
    assert x_0.detach().topk(3, 0)[0].shape == (3, 2)
    dist.barrier()

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.multiprocessing.start_processes(main, [tempfile.mkdtemp()], 2, start_method="fork")
