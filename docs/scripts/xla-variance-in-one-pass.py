# torch_xla 2.9.0, 4 CPU devices: Normalizations lose the variance of values whose mean is large
# beside their spread, sharded or not: 4,096 squared leaves no digit for it in float32.
import os
os.environ.update(PJRT_DEVICE='CPU', CPU_NUM_DEVICES='4')
import torch
import torch.nn.functional as F
import torch_xla
import torch_xla.distributed.spmd as xs
from torch.testing import assert_close

torch_xla.runtime.use_spmd()
t = torch.arange(0, 96)
t2 = (t ** 2 * 7919 % 1000003 * 104729 % 10007).argsort(stable=True).double()
x_0 = ((t2 + 0.1 + 0.0) / 96 * 2 + 2896.0).to(torch.float32).reshape((8, 4, 3)).to('xla')
mesh = xs.Mesh([0, 1, 2, 3], (4,), ('x',))
xs.mark_sharding(x_0, mesh, ('x', None, None))
x_0.requires_grad_()
x_1 = torch.tensor([2896.05, 2897.05, 2896.55, 2897.55]).to('xla')
xs.mark_sharding(x_1, mesh, (None,))
x_1.requires_grad_()
x_2 = torch.tensor([2896.05, 2897.05, 2896.55, 2897.55]).to('xla')
xs.mark_sharding(x_2, mesh, (None,))
x_2.requires_grad_()
result = F.group_norm(x_0, 2, weight=x_1, bias=x_2, eps=0.1)
t3 = torch.arange(37, 133)
t4 = (t3 * 7 + t3 // 16 * 5 + t3 // 49) % 16 + 1
t5 = torch.where(t4 > 8, 8 - t4, t4)
(result * t5.to(torch.float32).reshape((8, 4, 3)).to('xla')).sum().backward()
grad_0 = x_0.grad
grad_1 = x_1.grad
grad_2 = x_2.grad
torch_xla.sync(wait=True)
assert_close(result.cpu()[0, 0, 0].item(), -86.4421037, rtol=0, atol=270.0)
