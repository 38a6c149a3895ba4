# torch_xla 2.9.0, 4 CPU devices: On a mesh of several axes, a matrix product can give wrong values
# or gradients if the devices are not in ascending order, through the mesh or through a tuple of
# axes.
import os
os.environ.update(PJRT_DEVICE='CPU', CPU_NUM_DEVICES='4')
import torch
import torch_xla
import torch_xla.distributed.spmd as xs
from torch.testing import assert_close

torch_xla.runtime.use_spmd()
x_0 = (torch.arange(27) / 27 + 0.5).reshape((3, 3, 3)).to('xla')
mesh = xs.Mesh([2, 0, 1, 3], (2, 2), ('x', 'y'))
xs.mark_sharding(x_0, mesh, (None, None, 'x'))
x_0.requires_grad_()
x_1 = (torch.arange(81) / 81 + 0.5).reshape((3, 3, 9)).to('xla')
xs.mark_sharding(x_1, mesh, ('y', 'x', None))
x_1.requires_grad_()
result = torch.bmm(x_0, x_1)
t = torch.arange(37, 118)
t2 = (t * 7 + t // 16 * 5 + t // 49) % 16 + 1
t3 = torch.where(t2 > 8, 8 - t2, t2)
(result * t3.to(torch.float32).reshape((3, 3, 9)).to('xla')).sum().backward()
grad_0 = x_0.grad
grad_1 = x_1.grad
torch_xla.sync(wait=True)
assert_close(result.cpu()[2, 0, 0].item(), 4.62242809, rtol=0, atol=0.00018)
