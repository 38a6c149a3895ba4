# torch 2.16.0, 2 CPU devices: On gloo, `all_reduce`, `broadcast` and `reduce` take a tensor with
# gaps, such as a column, for contiguous memory.
import os
import tempfile
import torch
import torch.distributed as dist
from torch.testing import assert_close

def main(rank, store):
    dist.init_process_group('gloo', f"file://{store}/store", rank=rank, world_size=2)
    tensor = torch.tensor([[[1.0, 1.0], [-2.0, 1.0]], [[-38.0, 1.0], [39.0, 1.0]]][rank])[..., 0]
    dist.broadcast(tensor, src=0)
    if rank == 1:
        assert_close(tensor.cpu(), torch.tensor([1.0, -2.0]), rtol=0, atol=0)
    dist.barrier()

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.multiprocessing.start_processes(main, [tempfile.mkdtemp()], 2, start_method="fork")
