# torch 2.16.0, 4 CPU devices: The backward pass of a compiled function raises if one of its results
# was not used.
import os
import tempfile
import torch
import torch.distributed as dist
from torch.distributed.tensor import DeviceMesh, Replicate, Shard, distribute_tensor
from torch.testing import assert_close

def main(rank, store):
    dist.init_process_group('gloo', f"file://{store}/store", rank=rank, world_size=4)
    mesh = DeviceMesh('cpu', [0, 1, 2, 3], preserve_rank_order=True)
    tensor = distribute_tensor(torch.tensor([[-0.3525, 0.6475, 0.1475, -0.8525]]), mesh, [Shard(1)])
    tensor.requires_grad_()
    scalar = distribute_tensor(torch.tensor(0.795), mesh, [Replicate()])
    indices = distribute_tensor(torch.tensor([7, 3, 10]), mesh, [Replicate()])
    def function(a, b, c):
        t = a.redistribute(mesh, [Shard(1)])
        return (t, t * -1.5)
    result, t2 = torch.compile(function, backend='aot_eager', fullgraph=True)(tensor, scalar,
        indices)
    t3 = torch.tensor([[-2.0, 1.0, 8.0, -7.0]])
    (result * distribute_tensor(t3, mesh, [Replicate()])).sum().backward()
    grad = tensor.grad
    assert_close(result.full_tensor()[0, 0], torch.tensor(-0.3525), rtol=0.0001, atol=0.0001)
    assert_close(grad.full_tensor()[0, 0], torch.tensor(-2.0), rtol=0.0001, atol=0.0001)
    dist.barrier()

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.multiprocessing.start_processes(main, [tempfile.mkdtemp()], 4, start_method="fork")
