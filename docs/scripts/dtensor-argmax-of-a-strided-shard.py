# torch 2.16.0, 4 CPU devices: `argmax` refuses a strided shard.
import os
import tempfile
import torch
import torch.distributed as dist
from torch.distributed.tensor import DeviceMesh, DTensor, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.placement_types import _StridedShard
from torch.testing import assert_close

def main(rank, store):
    dist.init_process_group('gloo', f"file://{store}/store", rank=rank, world_size=4)
    t = torch.tensor([[0.1955], [0.5288333], [0.86216664]])
    t2 = torch.tensor([[-0.47116667], [0.36216667], [0.028833333]])
    t3 = torch.tensor([[0.6955], [-0.3045], [-0.13783333]])
    t4 = torch.tensor([[-0.8045], [-0.63783336], [-0.9711667]])
    mesh = DeviceMesh('cpu', [[0, 1], [2, 3]], preserve_rank_order=True)
    tensor = DTensor.from_local([t, t2, t3, t4][rank], mesh, [_StridedShard(0, split_factor=2),
        Shard(0)], shape=(12, 1), stride=torch.empty((12, 1)).stride())
    tensor.requires_grad_()
    scalar = distribute_tensor(torch.tensor(0.673), mesh, [Replicate(), Replicate()])
    indices = distribute_tensor(torch.tensor([11, 2, 9]), mesh, [Replicate(), Replicate()])
    result = tensor.argmax()
    assert_close(result.full_tensor(), torch.tensor(2))
    dist.barrier()

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.multiprocessing.start_processes(main, [tempfile.mkdtemp()], 4, start_method="fork")
