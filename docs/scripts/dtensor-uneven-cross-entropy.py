# torch 2.13.0, 2 CPU devices: `cross_entropy` refuses a batch that is unevenly split, since the
# mean would be biased.
import os
import tempfile
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch.distributed.tensor import DeviceMesh, Replicate, Shard, distribute_tensor
from torch.testing import assert_close

def main(rank, store):
    dist.init_process_group('gloo', f"file://{store}/store", rank=rank, world_size=2)
    t = torch.tensor([[0.5, 0.6111111, 0.7222222], [0.8333334, 0.9444444, 1.0555556], [1.1666667,
        1.2777778, 1.3888888]])
    mesh = DeviceMesh('cpu', [0, 1])
    x_0 = distribute_tensor(t, mesh, [Shard(0)])
    x_0.requires_grad_()
    x_1 = distribute_tensor(torch.tensor([14, 5, 12]), mesh, [Shard(0)])
    result = F.cross_entropy(x_0, x_1 % 3)
    (result * distribute_tensor(torch.tensor(-6.0), mesh, [Replicate()])).sum().backward()
    grad_0 = x_0.grad
    assert_close(result.full_tensor(), torch.tensor(1.0656862), rtol=0.0001, atol=0.0001)
    assert_close(grad_0.full_tensor()[0, 0], torch.tensor(-0.5941122), rtol=0.0001, atol=0.0001)
    dist.barrier()

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.multiprocessing.start_processes(main, [tempfile.mkdtemp()], 2, start_method="fork")
