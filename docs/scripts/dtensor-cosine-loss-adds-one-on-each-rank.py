# torch 2.16.0, 4 CPU devices: `cosine_embedding_loss` of split vectors is too large by 1 for each
# further rank: its constant is added to every term of a pending sum.
import os
import tempfile
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch.distributed.tensor import DeviceMesh, Replicate, Shard, distribute_tensor
from torch.testing import assert_close

def main(rank, store):
    dist.init_process_group('gloo', f"file://{store}/store", rank=rank, world_size=4)
    t = torch.tensor([-1.89275, -7.41673, 4.8766, 7.1458, 6.15802])
    mesh = DeviceMesh('cpu', [0, 1, 2, 3], preserve_rank_order=True)
    x_0 = distribute_tensor(t.repeat(5)[:20] * (1 - torch.arange(20) / 160), mesh, [Shard(0)])
    t2 = torch.tensor([-6.3484, 0.401399, -6.34441, -4.95436, -5.24435]).repeat(5)
    x_1 = distribute_tensor(t2[:20] * (1 - torch.arange(20) / 160), mesh, [Replicate()])
    x_2 = distribute_tensor(torch.tensor(1.0), mesh, [Replicate()])
    result_0 = F.cosine_embedding_loss(x_0, x_1, x_2, margin=-0.19013172509917142, reduction='sum')
    assert_close(result_0.full_tensor().item(), 1.58479954, rtol=0, atol=2.7e-05)
    dist.barrier()

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.multiprocessing.start_processes(main, [tempfile.mkdtemp()], 4, start_method="fork")
