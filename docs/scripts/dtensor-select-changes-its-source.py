# torch 2.9.0, 2 CPU devices: Indexing a replicated tensor overwrites the shape in that tensor's own
# spec, so the next `x[i]` has too few dimensions. The backward pass of `stack` then raises, and so
# can later operators that get the same spec from the cache.
import os
import tempfile
import torch
import torch.distributed as dist
from torch.distributed.tensor import DeviceMesh, Replicate, Shard, distribute_tensor
from torch.testing import assert_close

def main(rank, store):
    dist.init_process_group('gloo', f"file://{store}/store", rank=rank, world_size=2)
    t = torch.tensor([[0.5, 0.6666667, 0.8333334], [1.0, 1.1666667, 1.3333333]])
    mesh = DeviceMesh('cpu', [0, 1])
    x_0 = distribute_tensor(t, mesh, [Shard(1)])
    x_0.requires_grad_()
    t2 = torch.tensor([[0.5625, 0.7291667, 0.8958334], [1.0625, 1.2291667, 1.3958333]])
    x_1 = distribute_tensor(t2, mesh, [Shard(1)])
    x_1.requires_grad_()
    result = torch.stack([x_0, x_1], 1)
    t3 = torch.tensor([[[-6.0, 5.0, -4.0], [3.0, -2.0, 1.0]], [[8.0, -7.0, 6.0], [-5.0, 4.0,
        -8.0]]])
    (result * distribute_tensor(t3, mesh, [Replicate()])).sum().backward()
    grad_0 = x_0.grad
    grad_1 = x_1.grad
    assert_close(result.full_tensor()[0, 0, 0], torch.tensor(0.5), rtol=0.0001, atol=0.0001)
    assert_close(grad_0.full_tensor()[0, 0], torch.tensor(-6.0), rtol=0.0001, atol=0.0001)
    assert_close(grad_1.full_tensor()[0, 0], torch.tensor(3.0), rtol=0.0001, atol=0.0001)
    dist.barrier()

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.multiprocessing.start_processes(main, [tempfile.mkdtemp()], 2, start_method="fork")
