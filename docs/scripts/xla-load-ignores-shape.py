# torch_xla 2.9.0, 4 CPU devices: A split tensor is loaded from a checkpoint of another shape with
# no error.
import os
os.environ.update(PJRT_DEVICE='CPU', CPU_NUM_DEVICES='4')
import tempfile
import torch
import torch.distributed.checkpoint as dcp
import torch_xla
import torch_xla.distributed.spmd as xs
import torch_xla.experimental.distributed_checkpoint as xc

folder = tempfile.mkdtemp()
torch_xla.runtime.use_spmd()
saved = torch.tensor([1.0, -2.0, 3.0, -4.0, 5.0, -6.0, 7.0, -8.0]).to('xla')
mesh = xs.Mesh([0, 1, 2, 3], (4,), ('x',))
xs.mark_sharding(saved, mesh, ('x',))
target = torch.tensor([-38.0, 39.0, -40.0, 41.0]).to('xla')
xs.mark_sharding(target, mesh, ('x',))
twin = torch.tensor([75.0, -76.0, 77.0, -78.0, 79.0, -80.0, 81.0, -82.0]).to('xla')
xs.mark_sharding(twin, mesh, ('x',))
torch_xla.sync(wait=True)
writer = dcp.FileSystemWriter(folder + '/checkpoint', per_thread_copy_ahead=0)
dcp.save({'x': saved}, storage_writer=writer, planner=xc.SPMDSavePlanner(), no_dist=True)
state = {'x': twin}
torch_xla.sync(wait=True)
dcp.load(state, checkpoint_id=folder + '/checkpoint', planner=xc.SPMDLoadPlanner(), no_dist=True)
torch_xla.sync(wait=True)
try:
    state2 = {'x': target}
    torch_xla.sync(wait=True)
    dcp.load(state2, checkpoint_id=folder + '/checkpoint', planner=xc.SPMDLoadPlanner(),
        no_dist=True)
except BaseException:
    pass
else:
    raise AssertionError('this should have been refused')
