# torch 2.9.0, 4 CPU devices: An update in place, such as `clamp_` or `add_`, is applied to each
# term of a pending reduction, and not to its total.
import os
import tempfile
import torch
import torch.distributed as dist
from torch.distributed.tensor import DeviceMesh, Replicate, Shard, distribute_tensor
from torch.testing import assert_close

def main(rank, store):
    dist.init_process_group('gloo', f"file://{store}/store", rank=rank, world_size=4)
    t = torch.arange(9287, 9803) ** 2 * 7919
    t2 = ((t % 1000003 * 104729 % 10007).argsort(stable=True).double() + 0.1 + 0.0) / 516
    mesh = DeviceMesh('cpu', [0, 1, 2, 3])
    tensor = distribute_tensor((t2 * 2 + -1).to(torch.float32).reshape((4, 129)), mesh, [Shard(0)])
    tensor.requires_grad_()
    scalar = distribute_tensor(torch.tensor(0.6), mesh, [Replicate()])
    indices = distribute_tensor(torch.tensor([3, 10, 1]), mesh, [Replicate()])
    result = tensor.sum(0).clone()
    result.add_(0.75)
    t3 = torch.arange(9324, 9453)
    t4 = (t3 * 7 + t3 // 16 * 5 + t3 // 49) % 16 + 1
    t5 = torch.where(t4 > 8, 8 - t4, t4)
    (result * distribute_tensor(t5.to(torch.float32), mesh, [Replicate()])).sum().backward()
    grad = tensor.grad
    assert_close(result.full_tensor()[101].item(), 0.639147297, rtol=0, atol=1.6e-05)
    dist.barrier()

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.multiprocessing.start_processes(main, [tempfile.mkdtemp()], 4, start_method="fork")
