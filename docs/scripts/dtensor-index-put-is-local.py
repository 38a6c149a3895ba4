# torch 2.9.0, 4 CPU devices: `index_put` runs on each rank's shards with the indices of the whole
# tensor. It raises, or writes to the wrong rows.
import os
import tempfile
import torch
import torch.distributed as dist
from torch.distributed.tensor import DeviceMesh, Replicate, Shard, distribute_tensor
from torch.testing import assert_close

def main(rank, store):
    dist.init_process_group('gloo', f"file://{store}/store", rank=rank, world_size=4)
    mesh = DeviceMesh('cpu', [0, 1, 2, 3])
    x_0 = distribute_tensor((torch.arange(16) / 16 + 0.5).reshape((8, 2)), mesh, [Shard(0)])
    x_0.requires_grad_()
    x_1 = distribute_tensor(torch.tensor([1, 8, 15, 6]), mesh, [Replicate()])
    t = torch.tensor([[0.5, 0.625], [0.75, 0.875], [1.0, 1.125], [1.25, 1.375]])
    x_2 = distribute_tensor(t, mesh, [Shard(0)])
    x_2.requires_grad_()
    result = x_0.index_put((x_1 % 8,), x_2, True)
    t2 = torch.tensor([[-6.0, 5.0], [-4.0, 3.0], [-2.0, 1.0], [8.0, -7.0], [6.0, -5.0], [4.0,
        -8.0], [8.0, -7.0], [6.0, -5.0]])
    (result * distribute_tensor(t2, mesh, [Replicate()])).sum().backward()
    grad_0 = x_0.grad
    grad_2 = x_2.grad
    assert_close(result.full_tensor()[0, 0], torch.tensor(1.25), rtol=0.0001, atol=0.0001)
    assert_close(grad_0.full_tensor()[0, 0], torch.tensor(-6.0), rtol=0.0001, atol=0.0001)
    assert_close(grad_2.full_tensor()[0, 0], torch.tensor(-4.0), rtol=0.0001, atol=0.0001)
    dist.barrier()

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.multiprocessing.start_processes(main, [tempfile.mkdtemp()], 4, start_method="fork")
