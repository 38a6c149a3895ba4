# torch 2.16.0, 4 CPU devices: The second derivative of `abs` raises: autograd makes a tensor of
# zeros that has no memory, and DTensor cannot take it.
import os
import tempfile
import torch
import torch.distributed as dist
from torch.distributed.tensor import DeviceMesh, Replicate, Shard, distribute_tensor
from torch.testing import assert_close

def main(rank, store):
    dist.init_process_group('gloo', f"file://{store}/store", rank=rank, world_size=4)
    t = torch.tensor([[[0.6215, -0.21183333, -0.3785, -0.15627778], [0.34372222, -0.43405557,
        0.1215, 0.78816664], [0.7326111, 0.010388889, 0.17705555, 0.06594445]], [[-0.7673889,
        -0.32294443, -0.9896111, 0.8437222], [0.67705554, -0.5451667, 0.2326111, 0.45483333],
        [-0.82294446, 0.9548333, -0.93405557, -0.71183336]], [[0.28816667, 0.39927778, 0.56594443,
        -0.6007222], [-0.8785, -0.26738888, 0.5103889, -0.6562778], [-0.10072222, 0.8992778,
        -0.48961112, -0.045166668]]])
    mesh = DeviceMesh('cpu', [[0, 1], [2, 3]], preserve_rank_order=True)
    tensor = distribute_tensor(t, mesh, [Shard(2), Replicate()])
    tensor.requires_grad_()
    scalar = distribute_tensor(torch.tensor(0.687), mesh, [Replicate(), Replicate()])
    indices = distribute_tensor(torch.tensor([4, 11, 2]), mesh, [Replicate(), Replicate()])
    t2 = tensor.unsqueeze(2).abs().sin()
    t3 = torch.tensor([[[[2.0, -1.0, -8.0, 7.0]], [[-6.0, 5.0, -4.0, 3.0]], [[-7.0, 6.0, -5.0,
        4.0]]], [[[-3.0, 2.0, -1.0, -8.0]], [[7.0, -6.0, 5.0, -4.0]], [[3.0, -2.0, 1.0, 8.0]]],
        [[[4.0, -3.0, 2.0, -2.0]], [[1.0, 8.0, -7.0, 6.0]], [[-5.0, 4.0, -3.0, 2.0]]]])
    t4 = t2 * distribute_tensor(t3, mesh, [Replicate(), Replicate()])
    t5 = torch.autograd.grad((t4.sum(),), (tensor,), create_graph=True, allow_unused=False)
    t6 = torch.tensor([[[-8.0, 7.0, -6.0, -2.0], [1.0, 8.0, -7.0, 6.0], [-5.0, 4.0, -3.0, 2.0]],
        [[-1.0, -8.0, 7.0, -6.0], [5.0, -4.0, 3.0, -7.0], [6.0, -5.0, 4.0, -3.0]], [[2.0, -1.0,
        -8.0, 7.0], [-6.0, 5.0, -4.0, 3.0], [-2.0, 1.0, 8.0, 4.0]]])
    (t5[0] * distribute_tensor(t6, mesh, [Replicate(), Replicate()])).sum().backward()
    second_derivative = tensor.grad
    assert_close(t5[0].full_tensor()[0, 0, 0], torch.tensor(1.626012), rtol=0.0001, atol=0.0001)
    assert_close(second_derivative.full_tensor()[0, 0, 0], torch.tensor(9.316086), rtol=0.0001,
        atol=0.0001)
    dist.barrier()

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.multiprocessing.start_processes(main, [tempfile.mkdtemp()], 4, start_method="fork")
