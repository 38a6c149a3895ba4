# torch_xla 2.9.0, 4 CPU devices: A second derivative through `mark_sharding_with_gradients` raises.
import os
os.environ.update(PJRT_DEVICE='CPU', CPU_NUM_DEVICES='4')
import torch
import torch_xla
import torch_xla.distributed.spmd as xs
from torch.testing import assert_close

torch_xla.runtime.use_spmd()
t = torch.tensor([[0.523625, -0.851375, 0.898625, -0.726375, -0.101375, -0.351375, -0.226375,
    0.648625], [-0.476375, 0.773625, 0.148625, -0.976375, 0.398625, 0.023625, 0.273625, -0.601375]])
tensor = t.to('xla')
mesh = xs.Mesh([0, 1, 2, 3], (4,), ('x',))
xs.mark_sharding(tensor, mesh, (None, 'x'))
tensor.requires_grad_()
scalar = torch.tensor(0.689).to('xla')
xs.mark_sharding(scalar, mesh, ())
indices = torch.tensor([16, 7, 14]).to('xla')
xs.mark_sharding(indices, mesh, (None,))
t2 = xs.mark_sharding_with_gradients(tensor * 1, mesh, (None, 0))
t3 = torch.where(t2 > 0.2137, t2, t2 * 0.5).sin()
t4 = torch.tensor([[2.0, -1.0, 1.0, 8.0, -7.0, 6.0, -5.0, 4.0], [-3.0, 2.0, -1.0, -8.0, 7.0, -6.0,
    -2.0, 1.0]])
t5 = t3 * t4.to('xla')
t6 = torch.autograd.grad((t5.sum(),), (tensor,), create_graph=True, allow_unused=False)
t7 = torch.tensor([[-8.0, 7.0, -6.0, 5.0, -4.0, 3.0, -2.0, 1.0], [8.0, 4.0, -3.0, 2.0, -1.0, -8.0,
    8.0, -7.0]])
(t6[0] * t7.to('xla')).sum().backward()
second_derivative = tensor.grad
torch_xla.sync(wait=True)
assert_close(t6[0].cpu()[0, 0], torch.tensor(1.7320246), rtol=0.0001, atol=0.0001)
assert_close(second_derivative.cpu()[0, 0], torch.tensor(8.000363), rtol=0.0001, atol=0.0001)
