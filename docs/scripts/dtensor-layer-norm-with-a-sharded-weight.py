# torch 2.9.0, 2 CPU devices: The backward pass of `layer_norm` raises if the weight or the bias is
# sharded. Only the forward pass gathers them.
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
    x_0 = distribute_tensor(torch.tensor([[0.5, 0.7, 0.9], [1.1, 1.3, 1.5]]), mesh, [Shard(0)])
    x_0.requires_grad_()
    x_1 = distribute_tensor(torch.tensor([0.5625, 1.03125, 1.5]), mesh, [Shard(0)])
    x_1.requires_grad_()
    x_2 = distribute_tensor(torch.tensor([0.625, 1.0625, 1.5]), mesh, [Replicate()])
    x_2.requires_grad_()
    result = F.layer_norm(x_0, (3,), weight=x_1, bias=x_2, eps=0.1)
    t = torch.tensor([[-6.0, 5.0, -4.0], [3.0, -2.0, 1.0]])
    (result * distribute_tensor(t, mesh, [Replicate()])).sum().backward()
    grad_0 = x_0.grad
    grad_1 = x_1.grad
    grad_2 = x_2.grad
    assert_close(result.full_tensor()[0, 0], torch.tensor(0.3089023), rtol=0.0001, atol=0.0001)
    assert_close(grad_0.full_tensor()[0, 0], torch.tensor(-6.30809), rtol=0.0001, atol=0.0001)
    assert_close(grad_1.full_tensor()[0], torch.tensor(1.6858542), rtol=0.0001, atol=0.0001)
    assert_close(grad_2.full_tensor()[0], torch.tensor(-3.0), rtol=0.0001, atol=0.0001)
    dist.barrier()

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.multiprocessing.start_processes(main, [tempfile.mkdtemp()], 2, start_method="fork")
