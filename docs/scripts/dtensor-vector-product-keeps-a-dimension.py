# torch 2.16.0, 4 CPU devices: A split vector times a matrix gives a result with an extra dimension
# of size 1, and so does `nanquantile`: their `squeeze_` has no effect on the shape.
import os
import tempfile
import torch
import torch.distributed as dist
from torch.distributed.tensor import DeviceMesh, Replicate, Shard, distribute_tensor

def main(rank, store):
    dist.init_process_group('gloo', f"file://{store}/store", rank=rank, world_size=4)
    t = torch.tensor([8.46674, 6.026458, -3.8751774, -2.2226882, -8.359046, -0.15671179,
        -6.5233727, -6.638489, -0.4711012, 1.2752988, 7.9375687, 5.647435, -3.6299129, -2.0811157,
        -7.82321, -0.14660135, -6.099777, -6.2046003, -0.4401077, 1.190842])
    mesh = DeviceMesh('cpu', [0, 1, 2, 3], preserve_rank_order=True)
    x_0 = distribute_tensor(t, mesh, [Shard(0)])
    t2 = torch.tensor([-3.68577, 5.3404, -5.47685, 8.16633, 6.1677, -7.58955, -2.23996, 0.406104,
        1.31311, 2.13457, 3.53185, 0.539101, -4.39136, 4.2587, -8.63324, -5.33436, -2.25297,
        -4.38402, -3.1485, -7.3766, -1.91444, 1.92381, -5.86319, -0.461874, 6.44266, -0.925202,
        0.25013, -0.77642, 1.82143, 5.72256, 8.52522, 5.7155, 8.54472, -0.650895, -8.08489,
        -4.2667, 6.12815, -0.0583423, -4.47342, -6.89681, -8.42267, -7.59607, -1.82553, 4.93565,
        4.86577, -8.67989, 5.61404, -7.04258, -1.90269, -3.64925])
    t3 = t2.repeat(3)
    t4 = torch.arange(100)
    x_1 = distribute_tensor((t3[:100] * (1 - t4 / 800)).reshape((20, 5)), mesh, [Replicate()])
    result_0 = torch.matmul(x_0, x_1)
    assert result_0.shape == (5,)
    dist.barrier()

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.multiprocessing.start_processes(main, [tempfile.mkdtemp()], 4, start_method="fork")
