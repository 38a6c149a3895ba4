# torch 2.16.0, 4 CPU devices: An update in place of a pending reduction raises, since it would
# change the placements.
import os
import tempfile
import torch
import torch.distributed as dist
from torch.distributed.tensor import DeviceMesh, Replicate, Shard, distribute_tensor
from torch.testing import assert_close

def main(rank, store):
    dist.init_process_group('gloo', f"file://{store}/store", rank=rank, world_size=4)
    t = torch.tensor([[0.34991667, -0.56675, 0.09991667, 0.26658332, -0.9834167, -0.23341666,
        -0.48341668, -0.40008333], [0.84991664, 0.016583333, -0.65008336, -0.15008333, -0.90008336,
        0.5165833, -0.06675, 0.93325], [-0.31675, 0.43325, 0.68325, 0.59991664, -0.7334167,
        -0.81675, 0.7665833, 0.18325]])
    mesh = DeviceMesh('cpu', [0, 1, 2, 3], preserve_rank_order=True)
    tensor = distribute_tensor(t, mesh, [Shard(1)])
    tensor.requires_grad_()
    scalar = distribute_tensor(torch.tensor(0.699), mesh, [Replicate()])
    indices = distribute_tensor(torch.tensor([8, 4, 11]), mesh, [Replicate()])
    result = tensor.amin(1).clone()
    result.mul_(scalar)
    t2 = torch.tensor([-3.0, 2.0, -1.0])
    (result * distribute_tensor(t2, mesh, [Replicate()])).sum().backward()
    grad = tensor.grad
    assert_close(result.full_tensor()[0], torch.tensor(-0.68740827), rtol=0.0001, atol=0.0001)
    assert_close(grad.full_tensor()[0, 0], torch.tensor(-0.0), rtol=0.0001, atol=0.0001)
    dist.barrier()

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.multiprocessing.start_processes(main, [tempfile.mkdtemp()], 4, start_method="fork")
