# torch 2.9.0, 4 CPU devices: `squeeze_` drops a split dimension of size 1 only on the rank that
# holds it, and the next operator raises on the others.
import os
import tempfile
import torch
import torch.distributed as dist
from torch.distributed.tensor import DeviceMesh, Replicate, Shard, distribute_tensor
from torch.testing import assert_close

def main(rank, store):
    dist.init_process_group('gloo', f"file://{store}/store", rank=rank, world_size=4)
    t = torch.tensor([[[[3.57194], [1.21584], [6.03438], [-5.29922], [1.6771]]], [[[-6.97775],
        [-6.23778], [-4.64925], [4.07226], [3.61944]]], [[[-5.33117], [2.71896], [4.94075],
        [-1.13596], [0.343634]]], [[[2.08534], [5.58339], [8.64175], [-6.93561], [-3.29823]]],
        [[[3.53709], [7.45694], [7.83187], [7.94121], [1.79113]]]])
    mesh = DeviceMesh('cpu', [0, 1, 2, 3])
    x_0 = distribute_tensor(t, mesh, [Shard(3)])
    x_0.requires_grad_()
    result_0 = x_0.clone()
    result_0.squeeze_(-1)
    t2 = torch.tensor([[[-6.0, 5.0, -4.0, 3.0, -2.0]], [[1.0, 8.0, -7.0, 6.0, -5.0]], [[4.0, -8.0,
        8.0, -7.0, 6.0]], [[-5.0, 4.0, -3.0, 2.0, -1.0]], [[-8.0, 7.0, -6.0, 5.0, -4.0]]])
    t3 = distribute_tensor(t2, mesh, [Replicate()])
    t4 = torch.autograd.grad(((result_0 * t3).sum(),), (x_0,), allow_unused=False)
    assert_close(result_0.full_tensor()[0, 0, 0], torch.tensor(3.57194), rtol=0.0001, atol=0.0001)
    assert_close(t4[0].full_tensor()[0, 0, 0, 0], torch.tensor(-6.0), rtol=0.0001, atol=0.0001)
    dist.barrier()

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.multiprocessing.start_processes(main, [tempfile.mkdtemp()], 4, start_method="fork")
