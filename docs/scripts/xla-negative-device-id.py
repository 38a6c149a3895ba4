# torch_xla 2.9.0, 4 CPU devices: `Mesh` and `mark_sharding` accept a negative device id.
import os
os.environ.update(PJRT_DEVICE='CPU', CPU_NUM_DEVICES='4')
import torch
import torch_xla
import torch_xla.distributed.spmd as xs

torch_xla.runtime.use_spmd()
tensor = torch.tensor([[1.0], [-2.0], [3.0], [-4.0]]).to('xla')
valid = torch.tensor([[1.0], [-2.0], [3.0], [-4.0]]).to('xla')
mesh = xs.Mesh([0, 1, 2, 3], (4, 1), ('x', 'y'))
xs.mark_sharding(valid, mesh, ('x', None))
torch_xla.sync(wait=True)
try:
    mesh2 = xs.Mesh([0, 1, 2, -1], (4, 1), None)
    xs.mark_sharding(tensor, mesh2, (1, None))
except BaseException:
    pass
else:
    raise AssertionError('this should have been refused')
