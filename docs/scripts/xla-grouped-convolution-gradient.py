# torch_xla 2.9.0, 8 CPU devices: On a mesh of several axes, the weight of a grouped convolution can
# get a multiple of the right gradient.
import os
os.environ.update(PJRT_DEVICE='CPU', CPU_NUM_DEVICES='8')
import torch
import torch.nn.functional as F
import torch_xla
import torch_xla.distributed.spmd as xs
from torch.testing import assert_close

torch_xla.runtime.use_spmd()
x_0 = (torch.arange(96) / 96 + 0.5).reshape((8, 4, 3)).to('xla')
mesh = xs.Mesh([0, 1, 2, 3, 4, 5, 6, 7], (4, 2), ('x', 'y'))
xs.mark_sharding(x_0, mesh, ('x', None, None))
x_0.requires_grad_()
x_1 = (torch.arange(24) / 24 + 0.5).reshape((4, 2, 3)).to('xla')
xs.mark_sharding(x_1, mesh, (None, None, None))
x_1.requires_grad_()
x_2 = torch.tensor([0.5, 0.75, 1.0, 1.25]).to('xla')
xs.mark_sharding(x_2, mesh, (None,))
x_2.requires_grad_()
result = F.conv1d(x_0, x_1, x_2, groups=2, padding=0)
t = torch.tensor([[[-6.0], [5.0], [-4.0], [3.0]], [[-2.0], [1.0], [8.0], [-7.0]], [[6.0], [-5.0],
    [4.0], [-8.0]], [[8.0], [-7.0], [6.0], [-5.0]], [[4.0], [-3.0], [2.0], [-1.0]], [[-8.0], [7.0],
    [-6.0], [5.0]], [[-4.0], [3.0], [-2.0], [6.0]], [[-5.0], [4.0], [-3.0], [2.0]]])
(result * t.to('xla')).sum().backward()
grad_0 = x_0.grad
grad_1 = x_1.grad
grad_2 = x_2.grad
torch_xla.sync(wait=True)
assert_close(grad_1.cpu()[1, 1, 2].item(), 7.6354152, rtol=0, atol=0.0006)
