# torch_xla 2.9.0, 4 CPU devices: On a mesh of several axes, `ormqr` gives wrong gradients.
import os
os.environ.update(PJRT_DEVICE='CPU', CPU_NUM_DEVICES='4')
import torch
import torch_xla
import torch_xla.distributed.spmd as xs
from torch.testing import assert_close

torch_xla.runtime.use_spmd()
t = torch.tensor([[-0.904977, -0.596767, -0.0608677, -0.472274, 0.420486], [0.911589, -0.0700816,
    0.79516, -0.0351463, -0.734417]])
x_0 = t.to('xla')
mesh = xs.Mesh([0, 1, 2, 3], (2, 2), ('x', 'y'))
xs.mark_sharding(x_0, mesh, ('y', None))
x_0.requires_grad_()
x_1 = torch.tensor([1.0923, 0.0]).to('xla')
xs.mark_sharding(x_1, mesh, ('x',))
x_1.requires_grad_()
t2 = torch.tensor([[-0.828688, -0.859921], [0.99761, 0.634789], [-0.691234, 0.391243], [0.755168,
    0.999615], [0.874395, 0.774754]])
x_2 = t2.to('xla')
xs.mark_sharding(x_2, mesh, (None, None))
x_2.requires_grad_()
result_0 = torch.ormqr(x_0, x_1, x_2, left=False, transpose=True)
t3 = torch.tensor([[-6.0, 5.0], [-4.0, 3.0], [-2.0, 1.0], [8.0, -7.0], [6.0, -5.0]])
t4 = result_0 * t3.to('xla')
grad_0, grad_1, grad_2 = torch.autograd.grad((t4.sum(),), (x_0, x_1, x_2), allow_unused=False)
torch_xla.sync(wait=True)
assert_close(grad_0.cpu()[1, 0].item(), 22.3814602, rtol=0, atol=0.0075)
