# torch 2.9.0, 4 CPU devices: Linear operators are applied to each term of a pending norm, so its
# sign is lost.
import os
import tempfile
import torch
import torch.distributed as dist
from torch.distributed.tensor import DeviceMesh, Replicate, Shard, distribute_tensor
from torch.testing import assert_close

def main(rank, store):
    dist.init_process_group('gloo', f"file://{store}/store", rank=rank, world_size=4)
    t = torch.tensor([[[0.096083336, -0.82058334, -0.57058334], [-0.90391666, 0.34608334,
        -0.98725]], [[-0.40391666, -0.73725, 0.42941666], [0.59608334, -0.15391667, 0.84608334]],
        [[-0.070583336, 0.76275, -0.65391666], [-0.32058334, -0.23725, 0.92941666]], [[0.17941667,
        0.51275, 0.01275], [-0.48725, 0.67941666, 0.26275]]])
    mesh = DeviceMesh('cpu', [[0, 1], [2, 3]])
    tensor = distribute_tensor(t, mesh, [Shard(0), Replicate()])
    scalar = distribute_tensor(torch.tensor(0.653), mesh, [Replicate(), Replicate()])
    indices = distribute_tensor(torch.tensor([10, 1, 8]), mesh, [Replicate(), Replicate()])
    result = (torch.linalg.vector_norm(tensor, dim=0) + scalar).mean(1)
    assert_close(result.full_tensor()[1].item(), 1.87392898, rtol=0, atol=5e-05)
    dist.barrier()

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.multiprocessing.start_processes(main, [tempfile.mkdtemp()], 4, start_method="fork")
