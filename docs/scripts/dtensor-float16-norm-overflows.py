# torch 2.9.0, 2 CPU devices: The norm along a split dimension is infinite once its square is too
# large for float16: the ranks' norms are squared and added in that dtype.
import os
import tempfile
import torch
import torch.distributed as dist
from torch.distributed.tensor import DeviceMesh, Shard, distribute_tensor
from torch.testing import assert_close

def main(rank, store):
    dist.init_process_group('gloo', f"file://{store}/store", rank=rank, world_size=2)
    t = torch.arange(0, 48) ** 2 * 7919
    t2 = ((t % 1000003 * 104729 % 10007).argsort(stable=True).double() + 0.1 + 0.0) / 48 * 200
    mesh = DeviceMesh('cpu', [0, 1])
    x_0 = distribute_tensor((t2 + -100).to(torch.float16).reshape((16, 3)), mesh, [Shard(0)])
    x_0.requires_grad_()
    t3 = x_0.detach() * 5
    norm = torch.linalg.vector_norm(t3, dim=0)
    mean = t3.abs().mean(1)
    assert_close(norm.full_tensor()[0].item(), 1177.4499, rtol=0, atol=5.4)
    dist.barrier()

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.multiprocessing.start_processes(main, [tempfile.mkdtemp()], 2, start_method="fork")
