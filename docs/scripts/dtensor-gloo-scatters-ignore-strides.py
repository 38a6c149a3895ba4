# torch 2.16.0, 2 CPU devices: On gloo, `scatter`, `reduce_scatter` of a list and the output of
# `all_to_all_single` ignore strides, so elements land in the wrong places.
import os
import tempfile
import torch
import torch.distributed as dist
from torch.testing import assert_close

def main(rank, store):
    dist.init_process_group('gloo', f"file://{store}/store", rank=rank, world_size=2)
    parts_0 = torch.tensor([[[1.0, -2.0], [3.0, -4.0]], [[-38.0, 39.0], [-40.0, 41.0]]][rank])
    parts_1 = torch.tensor([[[75.0, -76.0], [77.0, -78.0]], [[-112.0, 113.0], [-114.0,
        115.0]]][rank])
    output = torch.tensor([[99.0, 99.0], [99.0, 99.0]]).transpose(0, -1)
    if rank == 0:
        dist.scatter(output, [parts_0, parts_1], src=0)
        assert_close(output.cpu(), torch.tensor([[1.0, -2.0], [3.0, -4.0]]), rtol=0, atol=0)
    if rank == 1:
        dist.scatter(output, None, src=0)
    dist.barrier()

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.multiprocessing.start_processes(main, [tempfile.mkdtemp()], 2, start_method="fork")
