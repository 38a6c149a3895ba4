# torch_xla 2.9.0, 4 CPU devices: Bilinear `interpolate` with `align_corners` is several percent off
# in 16-bit floats, sharded or not.
import os
os.environ.update(PJRT_DEVICE='CPU', CPU_NUM_DEVICES='4')
import torch
import torch.nn.functional as F
import torch_xla
import torch_xla.distributed.spmd as xs
from torch.testing import assert_close

torch_xla.runtime.use_spmd()
t = torch.arange(0, 288)
t2 = (t ** 2 * 7919 % 1000003 * 104729 % 10007).argsort(stable=True).double()
x_0 = ((t2 + 0.1 + 0.0) / 288 * 2 + -1).to(torch.bfloat16).reshape((4, 1, 3, 24)).to('xla')
mesh = xs.Mesh([0, 1, 2, 3], (4,), ('x',))
xs.mark_sharding(x_0, mesh, ('x', None, None, None))
x_0.requires_grad_()
result = F.interpolate(x_0, scale_factor=2, mode='bilinear', align_corners=True)
t3 = torch.arange(37, 1189)
t4 = (t3 * 7 + t3 // 16 * 5 + t3 // 49) % 16 + 1
t5 = torch.where(t4 > 8, 8 - t4, t4)
(result * t5.to(torch.bfloat16).reshape((4, 1, 6, 48)).to('xla')).sum().backward()
grad_0 = x_0.grad
torch_xla.sync(wait=True)
assert_close(result.cpu()[0, 0, 0, 41].item(), -0.00236868351, rtol=0, atol=0.0022)
