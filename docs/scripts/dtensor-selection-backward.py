# torch 2.9.0, 2 CPU devices: The backward pass of `sort`, `topk` and `max` along a dimension
# raises: it scatters into a plain tensor of zeros.
import os
import tempfile
import torch
import torch.distributed as dist
from torch.distributed.tensor import DeviceMesh, Replicate, Shard, distribute_tensor
from torch.testing import assert_close

def main(rank, store):
    dist.init_process_group('gloo', f"file://{store}/store", rank=rank, world_size=2)
    mesh = DeviceMesh('cpu', [0, 1])
    x_0 = distribute_tensor(torch.tensor([[0.5, 0.75], [1.0, 1.25]]), mesh, [Shard(1)])
    x_0.requires_grad_()
    t = x_0.sort(dim=0, descending=False)
    t2 = torch.tensor([[-6.0, 5.0], [-4.0, 3.0]])
    (t[0] * distribute_tensor(t2, mesh, [Replicate()])).sum().backward()
    grad_0 = x_0.grad
    assert_close(t[0].full_tensor()[0, 0], torch.tensor(0.5), rtol=0.0001, atol=0.0001)
    assert_close(grad_0.full_tensor()[0, 0], torch.tensor(-6.0), rtol=0.0001, atol=0.0001)
    dist.barrier()

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.multiprocessing.start_processes(main, [tempfile.mkdtemp()], 2, start_method="fork")
