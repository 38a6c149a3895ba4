# torch_xla 2.9.0, 4 CPU devices: A save succeeds without any partially replicated tensor, so the
# checkpoint cannot be loaded. Deduplication drops every copy of a tile that one process holds
# twice.
import os
os.environ.update(PJRT_DEVICE='CPU', CPU_NUM_DEVICES='4')
import tempfile
import torch
import torch.distributed.checkpoint as dcp
import torch_xla
import torch_xla.distributed.spmd as xs
import torch_xla.experimental.distributed_checkpoint as xc
from torch.testing import assert_close

folder = tempfile.mkdtemp()
torch_xla.runtime.use_spmd()
saved_a = torch.tensor([1.0, -2.0]).to('xla')
mesh = xs.Mesh([0, 1, 2, 3], (2, 2), ('x', 'y'))
xs.mark_sharding(saved_a, mesh, ('x',))
saved_b = torch.tensor([11101.0, -11102.0]).to('xla')
xs.mark_sharding(saved_b, mesh, ('x',))
target_a = torch.tensor([-38.0, 39.0]).to('xla')
xs.mark_sharding(target_a, mesh, ('x',))
target_b = torch.tensor([-11138.0, 11139.0]).to('xla')
xs.mark_sharding(target_b, mesh, ('x',))
torch_xla.sync(wait=True)
writer = dcp.FileSystemWriter(folder + '/checkpoint', per_thread_copy_ahead=0)
dcp.save({'model': {'a': saved_a, 'b': saved_b}, 'step': 5}, storage_writer=writer,
    planner=xc.SPMDSavePlanner(), no_dist=True)
state = {'model': {'a': target_a, 'b': target_b}, 'step': 0}
torch_xla.sync(wait=True)
dcp.load(state, checkpoint_id=folder + '/checkpoint', planner=xc.SPMDLoadPlanner(), no_dist=True)
torch_xla.sync(wait=True)
assert_close(target_a.cpu(), torch.tensor([1.0, -2.0]), rtol=0, atol=0)
assert_close(target_b.cpu(), torch.tensor([11101.0, -11102.0]), rtol=0, atol=0)
assert state['step'] == 5
assert_close(saved_a.cpu(), torch.tensor([1.0, -2.0]), rtol=0, atol=0)
