# torch 2.16.0, 4 CPU devices: The backward pass of `ormqr` raises, because it calls `tril_` on a
# split matrix. So does `rms_norm` over a split dimension, which calls `add_` on a pending mean.
import os
import tempfile
import torch
import torch.distributed as dist
from torch.distributed.tensor import DeviceMesh, Replicate, Shard, distribute_tensor
from torch.testing import assert_close

def main(rank, store):
    dist.init_process_group('gloo', f"file://{store}/store", rank=rank, world_size=4)
    t = torch.tensor([-0.866777, 0.0860661, 0.213543, 1.12499, -0.400016, -0.784008, 0.890255,
        -0.198305])
    t2 = t.repeat(9)
    t3 = torch.arange(64)
    mesh = DeviceMesh('cpu', [0, 1, 2, 3], preserve_rank_order=True)
    x_0 = distribute_tensor((t2[:64] * (1 - t3 / 512)).reshape((4, 1, 4, 4)), mesh, [Shard(2)])
    x_0.requires_grad_()
    t4 = torch.tensor([[[1.91278, 0.0, 1.0982968, 0.0]], [[1.8530056, 0.0, 1.0634302, 0.0]],
        [[1.7932312, 0.0, 1.0285636, 0.0]], [[1.733457, 0.0, 0.99369705, 0.0]]])
    x_1 = distribute_tensor(t4, mesh, [Replicate()])
    x_1.requires_grad_()
    t5 = torch.tensor([-0.306823, -0.562719, -0.0782568, 0.782051, 0.0859818, 0.694811,
        -0.00743484, 0.30682])
    t6 = t5.repeat(9)
    t7 = torch.arange(64)
    x_2 = distribute_tensor((t6[:64] * (1 - t7 / 512)).reshape((4, 1, 4, 4)), mesh, [Shard(0)])
    x_2.requires_grad_()
    result_0 = torch.ormqr(x_0, x_1, x_2, left=True, transpose=False)
    t8 = torch.tensor([[[[-6.0, 5.0, -4.0, 3.0], [-2.0, 1.0, 8.0, -7.0], [6.0, -5.0, 4.0, -8.0],
        [8.0, -7.0, 6.0, -5.0]]], [[[4.0, -3.0, 2.0, -1.0], [-8.0, 7.0, -6.0, 5.0], [-4.0, 3.0,
        -2.0, 6.0], [-5.0, 4.0, -3.0, 2.0]]], [[[-1.0, -8.0, 7.0, -6.0], [5.0, -4.0, 3.0, -2.0],
        [1.0, 8.0, -7.0, -3.0], [2.0, -1.0, -8.0, 7.0]]], [[[-6.0, 5.0, -4.0, 3.0], [-2.0, 1.0,
        8.0, -7.0], [6.0, -5.0, 4.0, -8.0], [7.0, -7.0, 6.0, -5.0]]]])
    t9 = result_0 * distribute_tensor(t8, mesh, [Replicate()])
    grad_0, grad_1, grad_2 = torch.autograd.grad((t9.sum(),), (x_0, x_1, x_2), allow_unused=False)
    assert_close(result_0.full_tensor()[0, 0, 0, 0], torch.tensor(0.4886531), rtol=0.0001,
        atol=0.0001)
    assert_close(grad_0.full_tensor()[0, 0, 0, 0], torch.tensor(0.0), rtol=0.0001, atol=0.0001)
    assert_close(grad_1.full_tensor()[0, 0, 0], torch.tensor(-18.1746), rtol=0.0001, atol=0.0001)
    assert_close(grad_2.full_tensor()[0, 0, 0, 0], torch.tensor(19.728317), rtol=0.0001,
        atol=0.0001)
    dist.barrier()

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.multiprocessing.start_processes(main, [tempfile.mkdtemp()], 4, start_method="fork")
