# torch 2.16.0, 2 CPU devices: The result of `embedding` or `gather` from a table split by rows can
# be used only once: the first reduction discards its mask.
import os
import tempfile
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch.distributed.tensor import DeviceMesh, Replicate, Shard, distribute_tensor
from torch.testing import assert_close

def main(rank, store):
    dist.init_process_group('gloo', f"file://{store}/store", rank=rank, world_size=2)
    t = torch.tensor([[0.5, 0.6666667, 0.8333334], [1.0, 1.1666667, 1.3333333]])
    mesh = DeviceMesh('cpu', [0, 1], preserve_rank_order=True)
    x_0 = distribute_tensor(t, mesh, [Shard(0)])
    x_0.requires_grad_()
    t2 = torch.tensor([[14, 5, 12, 3, 10], [1, 8, 15, 6, 13], [4, 16, 8, 15, 6], [13, 4, 11, 2, 9],
        [16, 7, 14, 5, 12], [3, 10, 6, 13, 4], [11, 2, 9, 16, 7]])
    x_1 = distribute_tensor(t2, mesh, [Replicate()])
    result = F.embedding(x_1 % 2, x_0)
    t3 = torch.arange(37, 142)
    t4 = (t3 * 7 + t3 // 16 * 5 + t3 // 49) % 16 + 1
    t5 = torch.where(t4 > 8, 8 - t4, t4).to(torch.float32)
    (result * distribute_tensor(t5.reshape((7, 5, 3)), mesh, [Replicate()])).sum().backward()
    grad_0 = x_0.grad
    assert_close(result.full_tensor()[0, 0, 0], torch.tensor(0.5), rtol=0.0001, atol=0.0001)
    assert_close(grad_0.full_tensor()[0, 0], torch.tensor(-9.0), rtol=0.0001, atol=0.0001)
    dist.barrier()

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.multiprocessing.start_processes(main, [tempfile.mkdtemp()], 2, start_method="fork")
