# torch 2.16.0, 4 CPU devices: `triangular_solve` of a split batch against one matrix splits the
# rows of that matrix, and raises.
import os
import tempfile
import torch
import torch.distributed as dist
from torch.distributed.tensor import DeviceMesh, Replicate, Shard, distribute_tensor
from torch.testing import assert_close

def main(rank, store):
    dist.init_process_group('gloo', f"file://{store}/store", rank=rank, world_size=4)
    t = torch.tensor([[[-1.93867, 7.80822], [-6.90511, -2.6305], [2.95182, -7.88477]], [[4.93378,
        4.68493], [5.58185, -5.73792], [8.96401, -5.33485]]])
    mesh = DeviceMesh('cpu', [[0, 1], [2, 3]], preserve_rank_order=True)
    x_0 = distribute_tensor(t, mesh, [Shard(0), Replicate()])
    x_0.requires_grad_()
    t2 = torch.tensor([[4.99834, -0.95969, -0.89097], [0.614196, 4.10451, 0.0576893], [-0.553758,
        -0.419475, 3.70761]])
    x_1 = distribute_tensor(t2, mesh, [Replicate(), Replicate()])
    x_1.requires_grad_()
    t3 = torch.triangular_solve(x_0, x_1)
    t4 = torch.tensor([[[-6.0, 5.0], [-4.0, 3.0], [-2.0, 1.0]], [[8.0, -7.0], [6.0, -5.0], [4.0,
        -8.0]]])
    t5 = (t3[0] * distribute_tensor(t4, mesh, [Replicate(), Replicate()])).sum()
    t6 = torch.tensor([[[-6.0, 5.0, -4.0], [3.0, -2.0, 1.0], [8.0, -7.0, 6.0]], [[-5.0, 4.0, -8.0],
        [8.0, -7.0, 6.0], [-5.0, 4.0, -3.0]]])
    t7 = distribute_tensor(t6, mesh, [Replicate(), Replicate()])
    grad_0, grad_1 = torch.autograd.grad((t5 + (t3[1] * t7).sum(),), (x_0, x_1), allow_unused=False)
    assert_close(t3[0].full_tensor()[0, 0, 0], torch.tensor(-0.5711036), rtol=0.0001, atol=0.0001)
    assert_close(t3[1].full_tensor()[0, 0, 0], torch.tensor(4.99834), rtol=0.0001, atol=0.0001)
    assert_close(grad_0.full_tensor()[0, 0, 0], torch.tensor(-1.2003984), rtol=0.0001, atol=0.0001)
    assert_close(grad_1.full_tensor()[0, 0], torch.tensor(-14.845793), rtol=0.0001, atol=0.0001)
    dist.barrier()

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.multiprocessing.start_processes(main, [tempfile.mkdtemp()], 4, start_method="fork")
