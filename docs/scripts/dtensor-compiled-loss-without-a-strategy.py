# torch 2.16.0, 4 CPU devices: `binary_cross_entropy_with_logits` runs eagerly, but has no sharding
# strategy under `torch.compile`.
import os
import tempfile
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch.distributed.tensor import DeviceMesh, Replicate, Shard, distribute_tensor
from torch.testing import assert_close

def main(rank, store):
    dist.init_process_group('gloo', f"file://{store}/store", rank=rank, world_size=4)
    mesh = DeviceMesh('cpu', [0, 1, 2, 3], preserve_rank_order=True)
    x_0 = distribute_tensor((torch.arange(16) / 16 + 0.5).reshape((8, 2)), mesh, [Shard(0)])
    x_0.requires_grad_()
    x_1 = distribute_tensor((torch.arange(16) / 16 + 0.5).reshape((8, 2)), mesh, [Replicate()])
    x_1.requires_grad_()
    def function(a, b):
        return F.binary_cross_entropy_with_logits(a, (b > 0).to(torch.float32), reduction='sum')
    result = torch.compile(function, backend='aot_eager', fullgraph=True)(x_0, x_1)
    (result * distribute_tensor(torch.tensor(-6.0), mesh, [Replicate()])).sum().backward()
    grad_0 = x_0.grad
    grad_1 = x_1.grad
    assert_close(result.full_tensor(), torch.tensor(5.280313), rtol=0.0001, atol=0.0001)
    assert_close(grad_0.full_tensor()[0, 0], torch.tensor(2.265244), rtol=0.0001, atol=0.0001)
    assert grad_1 is None
    dist.barrier()

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.multiprocessing.start_processes(main, [tempfile.mkdtemp()], 4, start_method="fork")
