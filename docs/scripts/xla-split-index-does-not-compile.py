# torch_xla 2.7.0, 4 CPU devices: Indexing with split 64-bit indices can fail to compile: the
# partitioner gives them a 32-bit offset.
import os
os.environ.update(PJRT_DEVICE='CPU', CPU_NUM_DEVICES='4')
import torch
import torch_xla
import torch_xla.distributed.spmd as xs
from torch.testing import assert_close

torch_xla.runtime.use_spmd()
x_0 = (torch.arange(64) / 64 + 0.5).reshape((8, 8)).to('xla')
mesh = xs.Mesh([1, 2, 3, 0], (2, 2), ('x', 'y'))
xs.mark_sharding(x_0, mesh, (0, 1))
x_0.requires_grad_()
x_1 = torch.tensor([3, 10]).to('xla')
xs.mark_sharding(x_1, mesh, ('x',))
result = x_0[x_1 % 8]
t = torch.tensor([[-2.0, 2.0, -1.0, -8.0, 7.0, -6.0, 5.0, -4.0], [3.0, -2.0, 1.0, -5.0, 4.0, -3.0,
    2.0, -1.0]])
(result * t.to('xla')).sum().backward()
grad_0 = x_0.grad
torch_xla.sync(wait=True)
assert_close(result.cpu()[0, 0], torch.tensor(0.875), rtol=0.0001, atol=0.0001)
assert_close(grad_0.cpu()[0, 0], torch.tensor(0.0), rtol=0.0001, atol=0.0001)
