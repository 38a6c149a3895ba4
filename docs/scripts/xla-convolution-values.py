# torch_xla 2.9.0, 4 CPU devices: On a mesh of several axes, a convolution can give a multiple of
# the right values, such as twice or four times them, even if every split is even.
import os
os.environ.update(PJRT_DEVICE='CPU', CPU_NUM_DEVICES='4')
import torch
import torch.nn.functional as F
import torch_xla
import torch_xla.distributed.spmd as xs
from torch.testing import assert_close

torch_xla.runtime.use_spmd()
x_0 = (torch.arange(54) / 54 + 0.5).reshape((2, 3, 3, 3)).to('xla')
mesh = xs.Mesh([0, 1, 2, 3], (2, 2), ('x', 'y'))
xs.mark_sharding(x_0, mesh, (None, None, 'x', None))
x_0.requires_grad_()
x_1 = (torch.arange(36) / 36 + 0.5).reshape((3, 3, 2, 2)).to('xla')
xs.mark_sharding(x_1, mesh, ('y', None, None, None))
x_1.requires_grad_()
result = F.conv2d(x_0, x_1, padding=0, stride=1, dilation=1)
t = torch.tensor([[[[-6.0, 5.0], [-4.0, 3.0]], [[-2.0, 1.0], [8.0, -7.0]], [[6.0, -5.0], [4.0,
    -8.0]]], [[[8.0, -7.0], [6.0, -5.0]], [[4.0, -3.0], [2.0, -1.0]], [[-8.0, 7.0], [-6.0, 5.0]]]])
(result * t.to('xla')).sum().backward()
grad_0 = x_0.grad
grad_1 = x_1.grad
torch_xla.sync(wait=True)
assert_close(result.cpu()[0, 0, 0, 0].item(), 5.67129638, rtol=0, atol=0.00012)
