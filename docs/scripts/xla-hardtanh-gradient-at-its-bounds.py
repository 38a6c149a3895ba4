# torch_xla 2.9.0, 2 CPU devices: `hardtanh` passes the gradient of an input that equals one of its
# bounds, where torch gives 0.
import os
os.environ.update(PJRT_DEVICE='CPU', CPU_NUM_DEVICES='2')
import torch
import torch.nn.functional as F
import torch_xla
import torch_xla.distributed.spmd as xs
from torch.testing import assert_close

torch_xla.runtime.use_spmd()
x_0 = torch.tensor([[0.875, 1.0, 1.125, 1.25], [1.375, 1.5, 1.625, 1.75]]).to('xla')
mesh = xs.Mesh([0, 1], (2,), ('x',))
xs.mark_sharding(x_0, mesh, (None, 'x'))
x_0.requires_grad_()
softplus = F.softplus(x_0, beta=1.0)
leaky_relu = F.leaky_relu(x_0, negative_slope=1)
elu = F.elu(x_0)
hardtanh = F.hardtanh(x_0, max_val=1.75)
t = torch.tensor([[-3.0, 2.0, -1.0, -8.0], [7.0, -6.0, 5.0, -4.0]]).to('xla')
torch.autograd.grad(((softplus * t).sum(),), (x_0,), retain_graph=True, allow_unused=False)
t2 = torch.tensor([[-3.0, 2.0, -1.0, -8.0], [7.0, -6.0, 5.0, -4.0]]).to('xla')
torch.autograd.grad(((leaky_relu * t2).sum(),), (x_0,), retain_graph=True, allow_unused=False)
t3 = torch.tensor([[-3.0, 2.0, -1.0, -8.0], [7.0, -6.0, 5.0, -4.0]]).to('xla')
torch.autograd.grad(((elu * t3).sum(),), (x_0,), retain_graph=True, allow_unused=False)
t4 = hardtanh * torch.tensor([[-3.0, 2.0, -1.0, -8.0], [7.0, -6.0, 5.0, -4.0]]).to('xla')
t5 = torch.autograd.grad((t4.sum(),), (x_0,), retain_graph=True, allow_unused=False)
torch_xla.sync(wait=True)
assert_close(t5[0].cpu()[1, 3].item(), 0.0, rtol=0, atol=1.3e-35)
