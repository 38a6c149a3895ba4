# torch 2.16.0, 2 CPU devices: A convolution runs on each rank's shards as they are. With a split
# weight, channel or spatial dimension it raises, or returns a tensor whose shards have the wrong
# shape or values.
import os
import tempfile
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch.distributed.tensor import DeviceMesh, Replicate, Shard, distribute_tensor
from torch.testing import assert_close

def main(rank, store):
    dist.init_process_group('gloo', f"file://{store}/store", rank=rank, world_size=2)
    mesh = DeviceMesh('cpu', [0, 1], preserve_rank_order=True)
    x_0 = distribute_tensor(torch.tensor([[[0.5, 0.8333334, 1.1666667]]]), mesh, [Replicate()])
    x_0.requires_grad_()
    t = torch.tensor([[[0.5625, 0.8125]], [[1.0625, 1.3125]]])
    x_1 = distribute_tensor(t, mesh, [Shard(0)])
    x_1.requires_grad_()
    result = F.conv1d(x_0, x_1, padding=1, stride=1, dilation=1)
    t2 = torch.tensor([[[-6.0, 5.0, -4.0, 3.0], [-2.0, 1.0, 8.0, -7.0]]])
    (result * distribute_tensor(t2, mesh, [Replicate()])).sum().backward()
    grad_0 = x_0.grad
    grad_1 = x_1.grad
    assert_close(result.full_tensor()[0, 0, 0], torch.tensor(0.40625), rtol=0.0001, atol=0.0001)
    assert_close(grad_0.full_tensor()[0, 0, 0], torch.tensor(-3.625), rtol=0.0001, atol=0.0001)
    assert_close(grad_1.full_tensor()[0, 0, 0], torch.tensor(2.6666665), rtol=0.0001, atol=0.0001)
    dist.barrier()

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.multiprocessing.start_processes(main, [tempfile.mkdtemp()], 2, start_method="fork")
