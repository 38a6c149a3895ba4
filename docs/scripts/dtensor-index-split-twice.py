# torch 2.9.0, 2 CPU devices: Indexing raises if two mesh axes shard one dimension of the index.
import os
import tempfile
import torch
import torch.distributed as dist
from torch.distributed.tensor import DeviceMesh, Replicate, Shard, distribute_tensor
from torch.testing import assert_close

def main(rank, store):
    dist.init_process_group('gloo', f"file://{store}/store", rank=rank, world_size=2)
    t = torch.tensor([[0.5, 0.6666667], [0.8333334, 1.0], [1.1666667, 1.3333333]])
    mesh = DeviceMesh('cpu', [[0], [1]])
    x_0 = distribute_tensor(t, mesh, [Shard(0), Replicate()])
    x_0.requires_grad_()
    x_1 = distribute_tensor(torch.tensor([14, 5]), mesh, [Shard(0), Shard(0)])
    result = x_0[x_1 % 3]
    t2 = torch.tensor([[-6.0, 5.0], [-4.0, 3.0]])
    (result * distribute_tensor(t2, mesh, [Replicate(), Replicate()])).sum().backward()
    grad_0 = x_0.grad
    assert_close(result.full_tensor()[0, 0], torch.tensor(1.1666667), rtol=0.0001, atol=0.0001)
    assert_close(grad_0.full_tensor()[0, 0], torch.tensor(0.0), rtol=0.0001, atol=0.0001)
    dist.barrier()

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.multiprocessing.start_processes(main, [tempfile.mkdtemp()], 2, start_method="fork")
