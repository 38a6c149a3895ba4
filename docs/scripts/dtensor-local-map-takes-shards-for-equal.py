# torch 2.16.0, 4 CPU devices: `local_map` works out the shape of its result as if all shards were
# equal. With uneven ones the ranks disagree on it, and the next operator raises or aborts the
# process.
import os
import tempfile
import torch
import torch.distributed as dist
from torch.distributed.tensor import DeviceMesh, Partial, Replicate, Shard, distribute_tensor
from torch.testing import assert_close

def mapped(function, mesh, x_placements, y_placements, placements):
    from torch.distributed.tensor import Partial
    from torch.distributed.tensor.experimental import local_map
    summed = tuple(([Partial() if a.is_replicate() and b.is_shard() else a for a, b in zip(*two,
        strict=True)] for two in ((x_placements, y_placements), (y_placements, x_placements))))
    given = (x_placements, y_placements)
    return local_map(function, placements, given, in_grad_placements=summed,
        redistribute_inputs=True)

def product(x, y):
    return x @ y

def main(rank, store):
    dist.init_process_group('gloo', f"file://{store}/store", rank=rank, world_size=4)
    mesh = DeviceMesh('cpu', [0, 1, 2, 3], preserve_rank_order=True)
    first = distribute_tensor(torch.tensor([[-0.735], [0.265]]), mesh, [Replicate()])
    first.requires_grad_()
    t = torch.tensor([[0.21885714, -0.35257143, 0.50457144, -0.066857144, 0.7902857, -0.924,
        -0.6382857]])
    second = distribute_tensor(t, mesh, [Shard(1)])
    second.requires_grad_()
    mesh2 = DeviceMesh('cpu', [0, 1, 2, 3], mesh_dim_names=('x',))
    t2 = mapped(product, mesh2, x_placements=[Replicate()], y_placements=[Shard(1)],
        placements=[Shard(1)])
    result = t2(first, second)
    t3 = torch.tensor([[-3.0, 2.0, -6.0, 5.0, -4.0, 3.0, -2.0], [1.0, 8.0, -7.0, 6.0, -5.0, 4.0,
        -3.0]])
    (result * distribute_tensor(t3, mesh, [Replicate()])).sum().backward()
    grad_0 = first.grad
    grad_1 = second.grad
    assert_close(result.full_tensor()[0, 0], torch.tensor(-0.16086), rtol=0.0001, atol=0.0001)
    assert_close(grad_0.full_tensor()[0, 0], torch.tensor(-9.38), rtol=0.0001, atol=0.0001)
    assert_close(grad_1.full_tensor()[0, 0], torch.tensor(2.4699998), rtol=0.0001, atol=0.0001)
    dist.barrier()

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.multiprocessing.start_processes(main, [tempfile.mkdtemp()], 4, start_method="fork")
