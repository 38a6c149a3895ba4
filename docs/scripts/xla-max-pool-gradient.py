# torch_xla 2.9.0, 4 CPU devices: The gradient of `max_pool2d` loses elements if a spatial dimension
# is split and the windows overlap, even if the split is even.
import os
os.environ.update(PJRT_DEVICE='CPU', CPU_NUM_DEVICES='4')
import torch
import torch.nn.functional as F
import torch_xla
import torch_xla.distributed.spmd as xs
from torch.testing import assert_close

torch_xla.runtime.use_spmd()
x_0 = (torch.arange(96) / 96 + 0.5).reshape((2, 2, 8, 3)).to('xla')
mesh = xs.Mesh([0, 1, 2, 3], (4,), ('x',))
xs.mark_sharding(x_0, mesh, (None, None, 'x', None))
x_0.requires_grad_()
result = F.max_pool2d(x_0, 2, stride=1, padding=0, dilation=1, ceil_mode=False,
    return_indices=False)
t = torch.tensor([[[[-6.0, 5.0], [-4.0, 3.0], [-2.0, 1.0], [8.0, -7.0], [6.0, -5.0], [4.0, -8.0],
    [8.0, -7.0]], [[6.0, -5.0], [4.0, -3.0], [2.0, -1.0], [-8.0, 7.0], [-6.0, 5.0], [-4.0, 3.0],
    [-2.0, 6.0]]], [[[-5.0, 4.0], [-3.0, 2.0], [-1.0, -8.0], [7.0, -6.0], [5.0, -4.0], [3.0, -2.0],
    [1.0, 8.0]], [[-7.0, -3.0], [2.0, -1.0], [-8.0, 7.0], [-6.0, 5.0], [-4.0, 3.0], [-2.0, 1.0],
    [8.0, -7.0]]]])
(result * t.to('xla')).sum().backward()
grad_0 = x_0.grad
torch_xla.sync(wait=True)
assert_close(grad_0.cpu()[0, 0, 1, 1].item(), -6.0, rtol=0, atol=0.00046)
