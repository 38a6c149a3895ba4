# torch 2.9.0, 4 CPU devices: The result of an operator on a strided shard says that it is an
# ordinary shard, so its rows come back in the wrong order.
import os
import tempfile
import torch
import torch.distributed as dist
from torch.distributed.tensor import DeviceMesh, DTensor, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.placement_types import _StridedShard
from torch.testing import assert_close

def main(rank, store):
    dist.init_process_group('gloo', f"file://{store}/store", rank=rank, world_size=4)
    t = torch.tensor([[-0.146, 0.854], [0.93733335, 0.27066666], [-0.06266667, -0.396]])
    t2 = torch.tensor([[0.604, 0.77066666], [0.354, -0.47933334], [-0.81266665, -0.646]])
    t3 = torch.tensor([[-0.56266665, 0.18733333], [0.68733335, -0.22933333], [-0.97933334,
        0.020666666]])
    t4 = torch.tensor([[0.43733335, -0.896], [0.104, -0.31266665], [0.52066666, -0.72933334]])
    mesh = DeviceMesh('cpu', [[0, 1], [2, 3]])
    tensor = DTensor.from_local([t, t2, t3, t4][rank], mesh, [_StridedShard(1, split_factor=2),
        Shard(1)], shape=(3, 8), stride=torch.empty((3, 8)).stride())
    tensor.requires_grad_()
    scalar = distribute_tensor(torch.tensor(0.748), mesh, [Replicate(), Replicate()])
    indices = distribute_tensor(torch.tensor([10, 1, 8]), mesh, [Replicate(), Replicate()])
    result = tensor.sin()
    t5 = torch.tensor([[8.0, -7.0, 6.0, -5.0, 4.0, -3.0, 2.0, -6.0], [5.0, -4.0, 3.0, -2.0, 1.0,
        8.0, -7.0, 6.0], [-5.0, 4.0, -3.0, 2.0, -1.0, -8.0, 7.0, 3.0]])
    (result * distribute_tensor(t5, mesh, [Replicate(), Replicate()])).sum().backward()
    grad = tensor.grad
    assert_close(result.full_tensor()[2, 3].item(), 0.0206651952, rtol=0, atol=4.8e-07)
    dist.barrier()

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.multiprocessing.start_processes(main, [tempfile.mkdtemp()], 4, start_method="fork")
