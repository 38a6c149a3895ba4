# torch 2.16.0, 4 CPU devices: An operator in place, such as `cumsum_` along a split dimension,
# raises if it would have to redistribute its tensor.
import os
import tempfile
import torch
import torch.distributed as dist
from torch.distributed.tensor import DeviceMesh, Shard, distribute_tensor
from torch.testing import assert_close

def main(rank, store):
    dist.init_process_group('gloo', f"file://{store}/store", rank=rank, world_size=4)
    t = torch.tensor([-0.0673814, 4.82799, -7.40741, -6.62345, -3.46639, 2.41342, -0.178319,
        7.13601, -0.798696, 2.38151, -2.71992, -1.76909, -8.59814, -5.96054, -3.71001, 0.333392,
        3.55802, 5.40021, -6.10147, -3.91917, 3.26895, 7.47349, -1.8522, 6.73481, -1.45065,
        0.952327, 8.14929, -8.34903, -5.66584, -2.27849, -3.5082, 7.77601, -5.83362, -4.143,
        -6.28776, -8.42905, -5.25366, 7.73638, 4.01597, 4.36205, 0.473324, -4.61415, 1.52266,
        -8.40325, -6.5031, -4.63977, 5.67844, 5.27689, -3.99146, -0.324741, 5.75605, 8.9472,
        3.57194, 1.21584, 6.03438, -5.29922, 1.6771, -6.97775, -6.23778, -4.64925, 4.07226,
        3.61944, -5.33117, 2.71896, 4.94075, -1.13596, 0.343634, 2.08534, 5.58339, 8.64175,
        -6.93561, -3.29823, 3.53709, 7.45694, 7.83187, 7.94121, 1.79113, -7.82624, 0.827932,
        -5.63045, -8.38759, 7.99643, 6.84324, -8.97775, 1.68455, -1.51614, -1.48105, -4.11981,
        3.46101, -5.33073, 3.29932, 4.55137, 6.44284, 3.3652, -8.90762, -5.83827, 4.49384, 1.88371,
        -7.02076, -5.18238, 8.46674, 6.06436, -3.92423, -2.26516, -8.57338, -0.161767, -6.77753,
        -6.94221, -0.495896, 1.35131, -3.68577, 5.3404, -5.47685, 8.16633, 6.1677, -7.58955,
        -2.23996, 0.406104, 1.31311, 2.13457, 3.53185, 0.539101, -4.39136, 4.2587, -8.63324],
        dtype=torch.float32)
    t2 = t.repeat(65)[:8000]
    t3 = torch.arange(8000)
    mesh = DeviceMesh('cpu', [0, 1, 2, 3], preserve_rank_order=True)
    x_0 = distribute_tensor((t2 * (1 - t3 / 64000)).reshape((20, 20, 20)), mesh, [Shard(0)])
    result_0 = x_0.clone()
    result_0.cumsum_(0)
    assert_close(result_0.full_tensor()[0, 0, 0], torch.tensor(-0.0673814), rtol=0.0001,
        atol=0.0001)
    dist.barrier()

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.multiprocessing.start_processes(main, [tempfile.mkdtemp()], 4, start_method="fork")
