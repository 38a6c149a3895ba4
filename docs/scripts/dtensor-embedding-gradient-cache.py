# torch 2.9.0, 2 CPU devices: The gradient of an embedding takes the shape of an earlier table of
# the same width, and the backward pass raises: the cache key leaves out the number of rows.
import os
import tempfile
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch.distributed.tensor import DeviceMesh, Replicate, Shard, distribute_tensor
from torch.testing import assert_close

def main(rank, store):
    dist.init_process_group('gloo', f"file://{store}/store", rank=rank, world_size=2)
    mesh = DeviceMesh('cpu', [0, 1])
    x_0 = distribute_tensor(torch.tensor([[0.5, 0.75], [1.0, 1.25]]), mesh, [Shard(1)])
    x_0.requires_grad_()
    t = torch.tensor([[0.5625, 0.7291667], [0.8958334, 1.0625], [1.2291667, 1.3958333]])
    x_1 = distribute_tensor(t, mesh, [Shard(1)])
    x_1.requires_grad_()
    x_2 = distribute_tensor(torch.tensor([[12]]), mesh, [Replicate()])
    result = torch.cat([F.embedding(x_2 % 2, x_0), F.embedding(x_2 % 3, x_1)])
    t2 = torch.tensor([[[-6.0, 5.0]], [[-4.0, 3.0]]])
    (result * distribute_tensor(t2, mesh, [Replicate()])).sum().backward()
    grad_0 = x_0.grad
    grad_1 = x_1.grad
    assert_close(result.full_tensor()[0, 0, 0], torch.tensor(0.5), rtol=0.0001, atol=0.0001)
    assert_close(grad_0.full_tensor()[0, 0], torch.tensor(-6.0), rtol=0.0001, atol=0.0001)
    assert_close(grad_1.full_tensor()[0, 0], torch.tensor(-4.0), rtol=0.0001, atol=0.0001)
    dist.barrier()

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.multiprocessing.start_processes(main, [tempfile.mkdtemp()], 2, start_method="fork")
