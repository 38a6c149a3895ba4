# torch 2.16.0, 2 CPU devices: A reshape that would have to move data between ranks raises and asks
# for a `redistribute`. So do operators that reshape inside, such as `einsum`, a batched `matmul`
# and the gradient of a broadcast.
import os
import tempfile
import torch
import torch.distributed as dist
from torch.distributed.tensor import DeviceMesh, Replicate, Shard, distribute_tensor
from torch.testing import assert_close

def main(rank, store):
    dist.init_process_group('gloo', f"file://{store}/store", rank=rank, world_size=2)
    t = torch.tensor([[0.5, 0.6666667], [0.8333334, 1.0], [1.1666667, 1.3333333]])
    mesh = DeviceMesh('cpu', [0, 1], preserve_rank_order=True)
    x_0 = distribute_tensor(t, mesh, [Shard(0)])
    x_0.requires_grad_()
    result = x_0.reshape(2, 3)
    t2 = torch.tensor([[-6.0, 5.0, -4.0], [3.0, -2.0, 1.0]])
    (result * distribute_tensor(t2, mesh, [Replicate()])).sum().backward()
    grad_0 = x_0.grad
    assert_close(result.full_tensor()[0, 0], torch.tensor(0.5), rtol=0.0001, atol=0.0001)
    assert_close(grad_0.full_tensor()[0, 0], torch.tensor(-6.0), rtol=0.0001, atol=0.0001)
    dist.barrier()

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.multiprocessing.start_processes(main, [tempfile.mkdtemp()], 2, start_method="fork")
