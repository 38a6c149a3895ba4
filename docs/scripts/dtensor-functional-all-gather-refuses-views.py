# torch 2.9.0, 2 CPU devices: The functional `all_gather_tensor` asserts that its input is
# contiguous.
import os
import tempfile
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as funcol
from torch.testing import assert_close

def main(rank, store):
    dist.init_process_group('gloo', f"file://{store}/store", rank=rank, world_size=2)
    t = torch.tensor([[[-1999.0, 1.0], [2091.0, 1.0]], [[2055.0, 1.0], [-1961.0, 1.0]]][rank])
    tensor = t[..., 0]
    group = dist.new_subgroups_by_enumeration([[0, 1]])[0]
    output = funcol.all_gather_tensor(tensor, 0, group).clone()
    assert_close(output.cpu(), torch.tensor([-1999.0, 2091.0, 2055.0, -1961.0]), rtol=0, atol=0)
    assert_close(tensor.cpu(), torch.tensor([[-1999.0, 2091.0], [2055.0, -1961.0]][rank]), rtol=0,
        atol=0)
    dist.barrier()

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.multiprocessing.start_processes(main, [tempfile.mkdtemp()], 2, start_method="fork")
