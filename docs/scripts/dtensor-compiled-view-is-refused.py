# torch 2.16.0, 4 CPU devices: A compiled function cannot return a view of its input: the view is
# rebuilt with `as_strided`, which DTensor refuses.
import os
import tempfile
import torch
import torch.distributed as dist
from torch.distributed.tensor import DeviceMesh, Replicate, Shard, distribute_tensor
from torch.testing import assert_close

def main(rank, store):
    dist.init_process_group('gloo', f"file://{store}/store", rank=rank, world_size=4)
    t = torch.tensor([[0.404875, 0.279875, -0.720125, -0.845125, 0.904875, -0.095125, 0.029875,
        0.654875], [-0.595125, 0.779875, 0.529875, -0.970125, -0.220125, -0.345125, 0.154875,
        -0.470125]])
    mesh = DeviceMesh('cpu', [0, 1, 2, 3], preserve_rank_order=True)
    tensor = distribute_tensor(t, mesh, [Shard(1)])
    tensor.requires_grad_()
    scalar = distribute_tensor(torch.tensor(0.739), mesh, [Replicate()])
    indices = distribute_tensor(torch.tensor([15, 6, 14]), mesh, [Replicate()])
    def function(a, b, c):
        t2 = a.unsqueeze(1)
        return (t2, t2 + b)
    t3, result = torch.compile(function, backend='aot_eager', fullgraph=True)(tensor, scalar,
        indices)
    t4 = torch.tensor([[[-5.0, 4.0, -3.0, 2.0, -6.0, 5.0, -4.0, 3.0]], [[-2.0, 1.0, 8.0, -7.0, 6.0,
        -5.0, 5.0, -4.0]]])
    (result * distribute_tensor(t4, mesh, [Replicate()])).sum().backward()
    grad = tensor.grad
    assert_close(result.full_tensor()[0, 0, 0], torch.tensor(1.143875), rtol=0.0001, atol=0.0001)
    assert_close(grad.full_tensor()[0, 0], torch.tensor(-5.0), rtol=0.0001, atol=0.0001)
    dist.barrier()

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.multiprocessing.start_processes(main, [tempfile.mkdtemp()], 4, start_method="fork")
