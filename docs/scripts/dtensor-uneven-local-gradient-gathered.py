# torch 2.9.0, 2 CPU devices: A gradient through `to_local` of an unevenly split tensor can arrive
# replicated. Its strides are guessed from the local shard, so autograd copies it into a new tensor,
# which DTensor shards only if the split is even.
import os
import tempfile
import torch
import torch.distributed as dist
from torch.distributed.tensor import DeviceMesh, Shard, distribute_tensor
from torch.testing import assert_close

def main(rank, store):
    dist.init_process_group('gloo', f"file://{store}/store", rank=rank, world_size=2)
    mesh = DeviceMesh('cpu', [0, 1])
    tensor = distribute_tensor(torch.tensor([[1.0, 8.0, -7.0], [6.0, -5.0, 4.0]]), mesh, [Shard(1)])
    tensor.requires_grad_()
    local = tensor.to_local(grad_placements=None)
    (local * torch.tensor([[[1.0, 8.0], [-7.0, 6.0]], [[-4.0], [3.0]]][rank])).sum().backward()
    x_grad = tensor.grad
    if rank == 0:
        assert_close(x_grad.to_local(), torch.tensor([[1.0, 8.0], [-7.0, 6.0]]), rtol=0, atol=0)
    dist.barrier()

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.multiprocessing.start_processes(main, [tempfile.mkdtemp()], 2, start_method="fork")
