# torch_xla 2.9.0, 8 CPU devices: On a mesh of several axes, `scatter_add` can give wrong values,
# even if the devices are in order and every split is even.
import os
os.environ.update(PJRT_DEVICE='CPU', CPU_NUM_DEVICES='8')
import torch
import torch_xla
import torch_xla.distributed.spmd as xs
from torch.testing import assert_close

torch_xla.runtime.use_spmd()
x_0 = (torch.arange(24) / 24 + 0.5).reshape((3, 8)).to('xla')
mesh = xs.Mesh([0, 1, 2, 3, 4, 5, 6, 7], (2, 4), ('x', 'y'))
xs.mark_sharding(x_0, mesh, ('y', None))
x_0.requires_grad_()
t = torch.arange(0, 64)
x_1 = ((t * 7 + t // 16 * 5 + t // 49) % 16 + 1).reshape((8, 8)).to('xla')
xs.mark_sharding(x_1, mesh, (None, None))
x_2 = (torch.arange(64) / 64 + 0.5).reshape((8, 8)).to('xla')
xs.mark_sharding(x_2, mesh, ('x', 'y'))
x_2.requires_grad_()
result = x_0.scatter_add(0, x_1 % 3, x_2)
t2 = torch.tensor([[-6.0, 5.0, -4.0, 3.0, -2.0, 1.0, 8.0, -7.0], [6.0, -5.0, 4.0, -8.0, 8.0, -7.0,
    6.0, -5.0], [4.0, -3.0, 2.0, -1.0, -8.0, 7.0, -6.0, 5.0]])
(result * t2.to('xla')).sum().backward()
grad_0 = x_0.grad
grad_2 = x_2.grad
torch_xla.sync(wait=True)
assert_close(result.cpu()[1, 0].item(), 2.58333337, rtol=0, atol=7.6e-05)
