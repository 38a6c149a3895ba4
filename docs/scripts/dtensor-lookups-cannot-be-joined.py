# torch 2.13.0, 2 CPU devices: `cat` of lookups from two tables that are split by rows fails an
# assertion, since their masks differ.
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
    mesh = DeviceMesh('cpu', [0, 1])
    x_0 = distribute_tensor(t, mesh, [Shard(0)])
    x_0.requires_grad_()
    t2 = torch.tensor([[0.5625, 0.6736111, 0.7847222], [0.8958334, 1.0069444, 1.1180556],
        [1.2291667, 1.3402778, 1.4513888]])
    x_1 = distribute_tensor(t2, mesh, [Shard(0)])
    x_1.requires_grad_()
    t3 = torch.tensor([[12, 3, 10, 1, 8, 15, 11, 2], [9, 16, 7, 14, 5, 12, 3, 10]])
    x_2 = distribute_tensor(t3, mesh, [Replicate()])
    result = torch.cat([F.embedding(x_2 % 2, x_0), F.embedding(x_2 % 3, x_1)])
    t4 = torch.arange(37, 133)
    t5 = (t4 * 7 + t4 // 16 * 5 + t4 // 49) % 16 + 1
    t6 = torch.where(t5 > 8, 8 - t5, t5).to(torch.float32)
    (result * distribute_tensor(t6.reshape((4, 8, 3)), mesh, [Replicate()])).sum().backward()
    grad_0 = x_0.grad
    grad_1 = x_1.grad
    assert_close(result.full_tensor()[0, 0, 0], torch.tensor(0.5), rtol=0.0001, atol=0.0001)
    assert_close(grad_0.full_tensor()[0, 0], torch.tensor(12.0), rtol=0.0001, atol=0.0001)
    assert_close(grad_1.full_tensor()[0, 0], torch.tensor(-21.0), rtol=0.0001, atol=0.0001)
    dist.barrier()

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.multiprocessing.start_processes(main, [tempfile.mkdtemp()], 2, start_method="fork")
