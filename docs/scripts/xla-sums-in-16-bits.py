# torch_xla 2.9.0, 4 CPU devices: Long sums of bfloat16 and float16 are rounded to 16 bits at each
# step, so a mean of 1,500 numbers is 2% off. torch adds them up in float32.
import os
os.environ.update(PJRT_DEVICE='CPU', CPU_NUM_DEVICES='4')
import torch
import torch_xla
import torch_xla.distributed.spmd as xs
from torch.testing import assert_close

torch_xla.runtime.use_spmd()
x_0 = (torch.arange(1032) / 1032 + 0.5).to(torch.bfloat16).reshape((516, 2)).to('xla')
mesh = xs.Mesh([0, 1, 2, 3], (4,), ('x',))
xs.mark_sharding(x_0, mesh, ('x', None))
x_0.requires_grad_()
result = torch.cumsum(x_0, dim=0)
t = torch.arange(37, 1069)
t2 = (t * 7 + t // 16 * 5 + t // 49) % 16 + 1
t3 = torch.where(t2 > 8, 8 - t2, t2)
(result * t3.to(torch.bfloat16).reshape((516, 2)).to('xla')).sum().backward()
grad_0 = x_0.grad
torch_xla.sync(wait=True)
assert_close(result.cpu()[101, 0].item(), 60.9609375, rtol=0, atol=1)
