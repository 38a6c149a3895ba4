# torch_xla 2.9.0, 4 CPU devices: The gradient of `elu` is wrong wherever its input is negative,
# sharded or not.
import os
os.environ.update(PJRT_DEVICE='CPU', CPU_NUM_DEVICES='4')
import torch
import torch.nn.functional as F
import torch_xla
import torch_xla.distributed.spmd as xs
from torch.testing import assert_close

torch_xla.runtime.use_spmd()
t = torch.tensor([[-0.9875, -0.3625], [-0.4875, 0.2625], [-0.1125, 0.7625], [0.1375, 0.0125],
    [0.5125, 0.6375], [-0.7375, 0.3875], [-0.2375, 0.8875], [-0.8625, -0.6125]])
x_0 = t.to('xla')
mesh = xs.Mesh([0, 1, 2, 3], (4,), ('x',))
xs.mark_sharding(x_0, mesh, ('x', None))
x_0.requires_grad_()
softplus = F.softplus(x_0, beta=1.0)
leaky_relu = F.leaky_relu(x_0, negative_slope=1)
elu = F.elu(x_0)
hardtanh = F.hardtanh(x_0, max_val=1.75)
t2 = torch.tensor([[-6.0, 5.0], [-4.0, 3.0], [-2.0, 1.0], [8.0, -7.0], [6.0, -5.0], [4.0, -8.0],
    [8.0, -7.0], [6.0, -5.0]])
t3 = t2.to('xla')
torch.autograd.grad(((softplus * t3).sum(),), (x_0,), retain_graph=True, allow_unused=False)
t4 = torch.tensor([[-6.0, 5.0], [-4.0, 3.0], [-2.0, 1.0], [8.0, -7.0], [6.0, -5.0], [4.0, -8.0],
    [8.0, -7.0], [6.0, -5.0]])
t5 = t4.to('xla')
torch.autograd.grad(((leaky_relu * t5).sum(),), (x_0,), retain_graph=True, allow_unused=False)
t6 = torch.tensor([[-6.0, 5.0], [-4.0, 3.0], [-2.0, 1.0], [8.0, -7.0], [6.0, -5.0], [4.0, -8.0],
    [8.0, -7.0], [6.0, -5.0]])
t7 = elu * t6.to('xla')
t8 = torch.autograd.grad((t7.sum(),), (x_0,), retain_graph=True, allow_unused=False)
t9 = torch.tensor([[-6.0, 5.0], [-4.0, 3.0], [-2.0, 1.0], [8.0, -7.0], [6.0, -5.0], [4.0, -8.0],
    [8.0, -7.0], [6.0, -5.0]])
t10 = t9.to('xla')
torch.autograd.grad(((hardtanh * t10).sum(),), (x_0,), retain_graph=True, allow_unused=False)
torch_xla.sync(wait=True)
assert_close(t8[0].cpu()[0, 0].item(), -2.23504074, rtol=0, atol=0.00011)
