# torch 2.9.0, 6 CPU devices: A backward pass through `to_local` of an unevenly split tensor can
# wait for ever. Each rank guesses the gradient's strides from its own shard, so only some copy it,
# and the copy gathers.
import faulthandler
import os
import tempfile
import torch
import torch.distributed as dist
from torch.distributed.tensor import DeviceMesh, Shard, distribute_tensor
from torch.testing import assert_close

def main(rank, store):
    dist.init_process_group('gloo', f"file://{store}/store", rank=rank, world_size=6)
    faulthandler.dump_traceback_later(20, exit=True)
    t = torch.tensor([[1.0, 8.0, -7.0, 6.0, -5.0]])
    mesh = DeviceMesh('cpu', [[0, 1, 2], [3, 4, 5]])
    tensor = distribute_tensor(t, mesh, [Shard(0), Shard(1)])
    tensor.requires_grad_()
    local = tensor.to_local(grad_placements=None)
    if rank in (0, 1, 2):
        t2 = torch.tensor([[[1.0, 8.0]], [[-4.0, 3.0]], [[-5.0]]][rank])
        t3 = local * t2
        t4 = t3.sum()
        t4.backward()
        x_grad = tensor.grad
        if rank == 0:
            assert_close(x_grad.to_local(), torch.tensor([[1.0, 8.0]]), rtol=0, atol=0)
    if rank in (3, 4, 5):
        t2 = torch.empty({3: (0, 2), 4: (0, 2), 5: (0, 1)}[rank], dtype=torch.float32)
        t3 = local * t2
        t4 = t3.sum()
        t4.backward()
        x_grad = tensor.grad
    dist.barrier()

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.multiprocessing.start_processes(main, [tempfile.mkdtemp()], 6, start_method="fork")
