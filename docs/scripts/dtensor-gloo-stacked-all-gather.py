# torch 2.16.0, 2 CPU devices: On gloo, `all_gather_into_tensor` refuses the stacked output that its
# documentation allows.
import os
import tempfile
import torch
import torch.distributed as dist
from torch.testing import assert_close

def main(rank, store):
    dist.init_process_group('gloo', f"file://{store}/store", rank=rank, world_size=2)
    tensor = torch.tensor([[1.0], [-38.0]][rank])
    output = torch.tensor([[99.0], [99.0]])
    dist.all_gather_into_tensor(output, tensor)
    assert_close(output.cpu(), torch.tensor([[1.0], [-38.0]]), rtol=0, atol=0)
    assert_close(tensor.cpu(), torch.tensor([[1.0], [-38.0]][rank]), rtol=0, atol=0)
    dist.barrier()

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.multiprocessing.start_processes(main, [tempfile.mkdtemp()], 2, start_method="fork")
