# torch 2.9.0, 2 CPU devices: gloo has no `all_to_all` of lists.
import os
import tempfile
import torch
import torch.distributed as dist
from torch.testing import assert_close

def main(rank, store):
    dist.init_process_group('gloo', f"file://{store}/store", rank=rank, world_size=2)
    parts_0 = torch.tensor([[1.0], [-38.0]][rank])
    parts_1 = torch.tensor([[75.0], [-112.0]][rank])
    output_0 = torch.tensor([99.0])
    output_1 = torch.tensor([99.0])
    dist.all_to_all([output_0, output_1], [parts_0, parts_1])
    assert_close(output_0.cpu(), torch.tensor([[1.0], [75.0]][rank]), rtol=0, atol=0)
    assert_close(output_1.cpu(), torch.tensor([[-38.0], [-112.0]][rank]), rtol=0, atol=0)
    dist.barrier()

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.multiprocessing.start_processes(main, [tempfile.mkdtemp()], 2, start_method="fork")
