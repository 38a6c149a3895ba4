# torch 2.9.0, 4 CPU devices: A reduction runs on each term of a pending reduction of another kind,
# as if the two commuted. So the norm of a pending sum is wrong, and with it `clip_grad_norm_` under
# sequence parallelism.
import os
import tempfile
import torch
import torch.distributed as dist
from torch.distributed.tensor import DeviceMesh, Replicate, Shard, distribute_tensor
from torch.testing import assert_close

def main(rank, store):
    dist.init_process_group('gloo', f"file://{store}/store", rank=rank, world_size=4)
    t = torch.arange(2553, 4101) ** 2 * 7919 % 1000003
    t2 = ((t * 104729 % 10007).argsort(stable=True).double() + 0.1 + 0.069) / 1548 * 2 + -1
    mesh = DeviceMesh('cpu', [[0, 1], [2, 3]])
    tensor = distribute_tensor(t2.to(torch.float32).reshape((516, 3)), mesh, [Shard(0), Shard(0)])
    scalar = distribute_tensor(torch.tensor(0.669), mesh, [Replicate(), Replicate()])
    indices = distribute_tensor(torch.tensor([15, 6, 13]), mesh, [Replicate(), Replicate()])
    result = torch.linalg.vector_norm(tensor.sum(0), dim=0)
    assert_close(result.full_tensor().item(), 16.5027678, rtol=0, atol=0.0012)
    dist.barrier()

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.multiprocessing.start_processes(main, [tempfile.mkdtemp()], 4, start_method="fork")
