# torch 2.9.0, 4 CPU devices: After an uneven split of a later dimension is gathered, the tensor
# says that it is contiguous while its local tensor is a slice of the padded one. `view` then
# raises.
import os
import tempfile
import torch
import torch.distributed as dist
from torch.distributed.tensor import DeviceMesh, Replicate, Shard, distribute_tensor
from torch.testing import assert_close

def main(rank, store):
    dist.init_process_group('gloo', f"file://{store}/store", rank=rank, world_size=4)
    t = torch.tensor([[[-65091090000000.0, 7.152811e+23, -7.874983e+33, 0.0578125,
        -6.9943904e+18]], [[5.6425733e-07, -6212.2666, 5.1347816e-17, -4.5606022e-32,
        7.3286047e+28]], [[-4.9006146e-27, 4.4512055e-37, -5.517601e-12, 635297200.0,
        -5.011612e-22]]])
    mesh = DeviceMesh('cpu', [[0], [1], [2], [3]])
    tensor = distribute_tensor(t, mesh, [Shard(2), Shard(0)])
    flat = tensor.redistribute(mesh, [Replicate(), Replicate()]).view(-1)
    assert_close(flat.full_tensor()[0], torch.tensor(-65091090000000.0), rtol=0, atol=0)
    dist.barrier()

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.multiprocessing.start_processes(main, [tempfile.mkdtemp()], 4, start_method="fork")
