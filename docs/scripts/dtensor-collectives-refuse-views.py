# torch 2.16.0, 2 CPU devices: `all_to_all_single`, `send`, `recv` and some functional collectives
# refuse tensors that are not contiguous, on purpose.
import os
import tempfile
import torch
import torch.distributed as dist
from torch.testing import assert_close

def main(rank, store):
    dist.init_process_group('gloo', f"file://{store}/store", rank=rank, world_size=2)
    t = torch.tensor([[[1.0, 75.0], [-2.0, -76.0]], [[-38.0, -112.0], [39.0, 113.0]]][rank])
    parts = t.transpose(0, -1)
    output = torch.tensor([[99.0, 99.0], [99.0, 99.0]])
    dist.all_to_all_single(output, parts)
    assert_close(output.cpu(), torch.tensor([[[1.0, -2.0], [-38.0, 39.0]], [[75.0, -76.0], [-112.0,
        113.0]]][rank]), rtol=0, atol=0)
    dist.barrier()

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.multiprocessing.start_processes(main, [tempfile.mkdtemp()], 2, start_method="fork")
