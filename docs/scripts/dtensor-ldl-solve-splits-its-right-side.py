# torch 2.13.0, 4 CPU devices: `ldl_solve` of a split batch splits the rows of a right side that has
# no batch, and raises.
import os
import tempfile
import torch
import torch.distributed as dist
from torch.distributed.tensor import DeviceMesh, Replicate, Shard, distribute_tensor
from torch.testing import assert_close

def main(rank, store):
    dist.init_process_group('gloo', f"file://{store}/store", rank=rank, world_size=4)
    t = torch.tensor([[[1.42641, 0.0, 0.0, 0.0, 0.0], [0.142684, 2.99083, 0.0, 0.0, 0.0],
        [-0.876995, -0.686997, 3.26603, 0.0, 0.0], [-0.264751, -0.320788, 0.402081, 0.456207, 0.0],
        [-0.730422, 0.657621, 0.480801, -0.933564, 0.13685]], [[2.72355, 0.0, 0.0, 0.0, 0.0],
        [-0.937983, 9.41789, 0.0, 0.0, 0.0], [0.118395, 0.153626, 7.03571, 0.0, 0.0], [-1.10756,
        -0.313078, -0.508064, 0.358527, 0.0], [-0.168616, -0.0255079, 0.163688, -0.136203,
        0.107503]]])
    mesh = DeviceMesh('cpu', [[0, 1], [2, 3]])
    x_0 = distribute_tensor(t, mesh, [Replicate(), Replicate()])
    t2 = torch.tensor([[1, 2, 3, 4, 5], [1, 2, 3, 4, 5]], dtype=torch.int32)
    x_1 = distribute_tensor(t2, mesh, [Shard(0), Replicate()])
    t3 = torch.tensor([[-7.04258, -1.90269, -3.64925, -1.73354, -1.76708], [-8.07615, -7.77094,
        -1.40832, 0.11639, -4.08847], [3.39029, -8.10053, -0.607385, 7.91477, -3.67103], [8.12703,
        3.25938, -8.12215, 5.69428, -1.03855], [-4.01766, 7.19688, -7.27286, 0.965744, -1.88432]])
    x_2 = distribute_tensor(t3, mesh, [Replicate(), Replicate()])
    result_0 = torch.linalg.ldl_solve(x_0, x_1, x_2, hermitian=False)
    assert_close(result_0.full_tensor()[0, 0, 0], torch.tensor(7.3480725), rtol=0.0001, atol=0.0001)
    dist.barrier()

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.multiprocessing.start_processes(main, [tempfile.mkdtemp()], 4, start_method="fork")
