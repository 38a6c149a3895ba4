# torch_xla 2.9.0, 8 CPU devices: `masked_scatter` of a split tensor can fail to compile: its
# indices have a dynamic size, which the partitioner's own arithmetic does not take.
import os
os.environ.update(PJRT_DEVICE='CPU', CPU_NUM_DEVICES='8')
import torch
import torch_xla
import torch_xla.distributed.spmd as xs
from torch.testing import assert_close

torch_xla.runtime.use_spmd()
t = torch.tensor([True, False, True, True, True, False, True, False, False, True, False, True,
    True, False, False, True, False, True, False, True, False, True, False, True, False])
x_0 = t.repeat(3)[:64].reshape((8, 8)).to('xla')
mesh = xs.Mesh([0, 1, 2, 3, 4, 5, 6, 7], (8,), ('x',))
xs.mark_sharding(x_0, mesh, ('x', None))
x_1 = torch.tensor(True).to('xla')
xs.mark_sharding(x_1, mesh, ())
t2 = torch.tensor([True, False, True, False, True, False, False, False, False, False, True, False,
    False, True, False, False, False, True, False, False, True, False, True, False, False])
x_2 = t2.repeat(3)[:64].reshape((8, 8)).to('xla')
xs.mark_sharding(x_2, mesh, (None, None))
result_0 = torch.masked_scatter(x_0, x_1, x_2)
torch_xla.sync(wait=True)
assert_close(result_0.cpu()[0, 0], torch.tensor(True))
