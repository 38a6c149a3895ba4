# torch 2.16.0, 2 CPU devices: `batch_norm` does not update running statistics that it has to
# redistribute first.
import os
import tempfile
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch.distributed.tensor import DeviceMesh, Replicate, Shard, distribute_tensor
from torch.testing import assert_close

def main(rank, store):
    dist.init_process_group('gloo', f"file://{store}/store", rank=rank, world_size=2)
    t = torch.tensor([[0.5, 0.6666667], [0.8333334, 1.0], [1.1666667, 1.3333333]])
    mesh = DeviceMesh('cpu', [0, 1], preserve_rank_order=True)
    x_0 = distribute_tensor(t, mesh, [Shard(1)])
    x_0.requires_grad_()
    x_1 = distribute_tensor(torch.tensor([0.5, 1.0]), mesh, [Shard(0)])
    x_1.requires_grad_()
    x_2 = distribute_tensor(torch.tensor([0.5, 1.0]), mesh, [Replicate()])
    x_2.requires_grad_()
    running_mean = x_1.detach().clone()
    running_variance = x_2.detach().clone()
    F.batch_norm(x_0.detach(), running_mean, running_variance, training=True, momentum=0.5)
    assert_close(running_variance.full_tensor()[0].item(), 0.305555569, rtol=0, atol=5.1e-06)
    dist.barrier()

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.multiprocessing.start_processes(main, [tempfile.mkdtemp()], 2, start_method="fork")
