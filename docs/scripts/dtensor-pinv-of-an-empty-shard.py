# torch 2.16.0, 4 CPU devices: `pinv` raises on the ranks that hold an empty shard of its tolerance.
import os
import tempfile
import torch
import torch.distributed as dist
from torch.distributed.tensor import DeviceMesh, Replicate, Shard, distribute_tensor
from torch.testing import assert_close

def main(rank, store):
    dist.init_process_group('gloo', f"file://{store}/store", rank=rank, world_size=4)
    t = torch.tensor([[[-0.394282], [-0.633299], [-0.665939]], [[-0.809287], [-0.389585],
        [-0.439635]]])
    mesh = DeviceMesh('cpu', [[0, 1], [2, 3]], preserve_rank_order=True)
    x_0 = distribute_tensor(t, mesh, [Replicate(), Replicate()])
    t2 = torch.tensor([-0.200921, -0.0869873, -0.223797, -0.0398533, -0.10635, -0.112849,
        -0.172467, -0.200786, -0.100352, -0.0204544, -0.178344, -0.154927, -0.167159, -0.0456902,
        -0.196006, -0.232207, -0.129602, -0.00786501, -0.20297, -0.030833, -0.146668, -0.136584,
        -0.0634389, -0.160778, -0.0125894, -0.146416, -0.0436529, -0.106359, -0.134594, -0.220852,
        -0.0623557, -0.195653, -0.104105, -0.0626171, -0.0154077, -0.00983629, -0.235719,
        -0.0895123, -0.125211, -0.151586, -0.200315, -0.221035, -0.215972, -0.0309008, -0.100148,
        -0.048687, -0.0511181, -0.147542, -0.231192, -0.0237192, -0.190644, -0.0571897, -0.0956333,
        -0.213039, -0.0919046, -0.12958, -0.0357447, -0.219864, -0.103413, -0.0319016, -0.153542,
        -0.0343213, -0.0245243, -0.126001, -0.212929, -0.085157, -0.174665, -0.220824, -0.197539,
        -0.0564659, -0.105747, -0.081392, -0.0232635, -0.118815, -0.208129, -0.218828, -0.129847,
        -0.14574, -0.0673496, -0.208415, -0.0693464, -0.0362648, -0.137055, -0.189952, -0.0116876,
        -0.226126, -0.16149, -0.035557, -0.0931828, -0.221805, -0.0276446, -0.0840533, -0.157719,
        -0.0147169, -0.183873, -0.180589, -0.192425, -0.043047, -0.237057, -0.048366],
        dtype=torch.float32)
    x_1 = distribute_tensor(t2.reshape((2, 50, 1)), mesh, [Shard(2), Replicate()])
    result_0 = torch.linalg.pinv(x_0, x_1)
    assert_close(result_0.full_tensor()[0, 0, 0, 0, 0], torch.tensor(-0.39428172), rtol=0.0001,
        atol=0.0001)
    dist.barrier()

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.multiprocessing.start_processes(main, [tempfile.mkdtemp()], 4, start_method="fork")
