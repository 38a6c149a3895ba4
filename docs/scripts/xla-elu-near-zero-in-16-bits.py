# torch_xla 2.9.0, 8 CPU devices: `elu` of a small negative 16-bit float is several percent off, as
# if it were `exp(x) - 1` in that dtype.
import os
os.environ.update(PJRT_DEVICE='CPU', CPU_NUM_DEVICES='8')
import torch
import torch.nn.functional as F
import torch_xla
import torch_xla.distributed.spmd as xs
from torch.testing import assert_close

torch_xla.runtime.use_spmd()
t = torch.arange(0, 1600)
t2 = (t ** 2 * 7919 % 1000003 * 104729 % 10007).argsort(stable=True).double()
x_0 = ((t2 + 0.1 + 0.0) / 1600 * 2 + -1).to(torch.bfloat16).reshape((1600, 1)).to('xla')
mesh = xs.Mesh([0, 1, 2, 3, 4, 5, 6, 7], (8,), ('x',))
xs.mark_sharding(x_0, mesh, ('x', None))
x_0.requires_grad_()
softplus = F.softplus(x_0, beta=4.0)
leaky_relu = F.leaky_relu(x_0, negative_slope=0.25)
elu = F.elu(x_0, alpha=0.25)
hardtanh = F.hardtanh(x_0, min_val=-0.25, max_val=1.75)
t3 = torch.arange(37, 1637)
t4 = (t3 * 7 + t3 // 16 * 5 + t3 // 49) % 16 + 1
t5 = torch.where(t4 > 8, 8 - t4, t4).to(torch.bfloat16).reshape((1600, 1)).to('xla')
torch.autograd.grad(((softplus * t5).sum(),), (x_0,), retain_graph=True, allow_unused=False)
t6 = torch.arange(37, 1637)
t7 = (t6 * 7 + t6 // 16 * 5 + t6 // 49) % 16 + 1
t8 = torch.where(t7 > 8, 8 - t7, t7).to(torch.bfloat16).reshape((1600, 1)).to('xla')
torch.autograd.grad(((leaky_relu * t8).sum(),), (x_0,), retain_graph=True, allow_unused=False)
t9 = torch.arange(37, 1637)
t10 = (t9 * 7 + t9 // 16 * 5 + t9 // 49) % 16 + 1
t11 = torch.where(t10 > 8, 8 - t10, t10).to(torch.bfloat16).reshape((1600, 1)).to('xla')
torch.autograd.grad(((elu * t11).sum(),), (x_0,), retain_graph=True, allow_unused=False)
t12 = torch.arange(37, 1637)
t13 = (t12 * 7 + t12 // 16 * 5 + t12 // 49) % 16 + 1
t14 = torch.where(t13 > 8, 8 - t13, t13).to(torch.bfloat16).reshape((1600, 1)).to('xla')
torch.autograd.grad(((hardtanh * t14).sum(),), (x_0,), retain_graph=True, allow_unused=False)
torch_xla.sync(wait=True)
assert_close(elu.cpu()[174, 0].item(), -0.0033796578, rtol=0, atol=0.00029)
