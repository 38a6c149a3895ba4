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
    t = torch.tensor([[0.5, 0.6666667, 0.8333334], [1.0, 1.1666667, 1.3333333]])
    mesh = DeviceMesh('cpu', [0, 1])
    x_0 = distribute_tensor(t, mesh, [Shard(0)])
    x_0.requires_grad_()
    x_1 = distribute_tensor(torch.tensor([0.5625, 0.8958334, 1.2291667]), mesh, [Shard(0)])
    x_1.requires_grad_()
    x_2 = distribute_tensor(torch.tensor([0.625, 0.9583334, 1.2916667]), mesh, [Replicate()])
    x_2.requires_grad_()
    result = F.layer_norm(x_0, (3,), weight=x_1, bias=x_2, eps=0.1)
    t2 = torch.tensor([[-6.0, 5.0, -4.0], [3.0, -2.0, 1.0]])
    (result * distribute_tensor(t2, mesh, [Replicate()])).sum().backward()
    grad_0 = x_0.grad
    grad_1 = x_1.grad
    grad_2 = x_2.grad
    assert_close(result.full_tensor()[0, 0], torch.tensor(0.35268083), rtol=0.0001, atol=0.0001)
    assert_close(grad_0.full_tensor()[0, 0], torch.tensor(-6.461906), rtol=0.0001, atol=0.0001)
    assert_close(grad_1.full_tensor()[0], torch.tensor(1.4523697), rtol=0.0001, atol=0.0001)
    assert_close(grad_2.full_tensor()[0], torch.tensor(-3.0), rtol=0.0001, atol=0.0001)
    dist.barrier()

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.multiprocessing.start_processes(main, [tempfile.mkdtemp()], 2, start_method="fork")
