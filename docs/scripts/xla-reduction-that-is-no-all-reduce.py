# torch_xla 2.9.0, 4 CPU devices: `all` and `any` of numbers, and `diagonal` of integers, do not
# compile if a reduced dimension is split.
import os
os.environ.update(PJRT_DEVICE='CPU', CPU_NUM_DEVICES='4')
import torch
import torch_xla
import torch_xla.distributed.spmd as xs
from torch.testing import assert_close

torch_xla.runtime.use_spmd()
t = torch.tensor([-8, 1, 6, 5, 0, 8, 5, 1, 5, -1, 9, -4, -9, -1, -6, -4, 2, 7, 4, -8, -4, 4, 2, -6,
    8])
x_0 = t.repeat(5)[:100].reshape((10, 10)).to('xla')
mesh = xs.Mesh([0, 1, 2, 3], (2, 2), None)
xs.mark_sharding(x_0, mesh, (None, 0))
result_0 = torch.diagonal_copy(x_0, offset=2)
torch_xla.sync(wait=True)
assert_close(result_0.cpu(), torch.tensor([6, -1, 8, 9, 4, 1, 4, 0]))
