# torch 2.16.0, 8 CPU devices: Under `torch.compile`, flattening a split dimension into an earlier
# one can raise, when DTensor rebuilds the spec of the strided result.
import os
import tempfile
import torch
import torch.distributed as dist
from torch.distributed.tensor import DeviceMesh, Replicate, Shard, distribute_tensor
from torch.testing import assert_close

def main(rank, store):
    dist.init_process_group('gloo', f"file://{store}/store", rank=rank, world_size=8)
    t = torch.tensor([[-0.6048125, 0.7701875, 0.1451875, 0.5826875, -0.9173125, -0.9798125,
        0.0826875, -0.7298125, 0.6451875, -0.6673125, 0.2701875, 0.4576875, -0.2298125, -0.3548125,
        -0.1048125, 0.9576875], [-0.4798125, -0.7923125, 0.8326875, -0.1673125, -0.4173125,
        0.7076875, 0.8951875, -0.0423125, 0.3326875, 0.3951875, -0.5423125, 0.2076875, 0.5201875,
        -0.8548125, -0.2923125, 0.0201875]])
    mesh = DeviceMesh('cpu', [0, 1, 2, 3, 4, 5, 6, 7], preserve_rank_order=True)
    tensor = distribute_tensor(t, mesh, [Shard(1)])
    tensor.requires_grad_()
    scalar = distribute_tensor(torch.tensor(0.823), mesh, [Replicate()])
    indices = distribute_tensor(torch.tensor([5, 12, 3]), mesh, [Replicate()])
    def function(a, b, c):
        t2 = a.unsqueeze(1).flatten()
        return (t2, t2.expand(2, 32))
    result, t3 = torch.compile(function, backend='aot_eager', fullgraph=True)(tensor, scalar,
        indices)
    t4 = torch.tensor([8.0, -7.0, 6.0, -5.0, 4.0, -3.0, 2.0, -1.0, -8.0, 7.0, -6.0, 5.0, -4.0, 3.0,
        -2.0, 1.0, -5.0, 4.0, -3.0, 2.0, -1.0, -8.0, 7.0, -6.0, 5.0, -4.0, 3.0, -2.0, 1.0, 8.0,
        -7.0, 6.0])
    (result * distribute_tensor(t4, mesh, [Replicate()])).sum().backward()
    grad = tensor.grad
    assert_close(result.full_tensor()[0], torch.tensor(-0.6048125), rtol=0.0001, atol=0.0001)
    assert_close(grad.full_tensor()[0, 0], torch.tensor(8.0), rtol=0.0001, atol=0.0001)
    dist.barrier()

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.multiprocessing.start_processes(main, [tempfile.mkdtemp()], 8, start_method="fork")
