# torch_xla 2.9.0, 4 CPU devices: `batch_norm` updates its running variance with the biased
# estimate, where torch uses the unbiased one, sharded or not.
import os
os.environ.update(PJRT_DEVICE='CPU', CPU_NUM_DEVICES='4')
import torch
import torch.nn.functional as F
import torch_xla
import torch_xla.distributed.spmd as xs
from torch.testing import assert_close

torch_xla.runtime.use_spmd()
x_0 = (torch.arange(24) / 24 + 0.5).reshape((3, 8)).to('xla')
mesh = xs.Mesh([0, 1, 2, 3], (4,), ('x',))
xs.mark_sharding(x_0, mesh, (None, 'x'))
x_0.requires_grad_()
x_1 = torch.tensor([0.5, 0.625, 0.75, 0.875, 1.0, 1.125, 1.25, 1.375]).to('xla')
xs.mark_sharding(x_1, mesh, (None,))
x_1.requires_grad_()
x_2 = torch.tensor([0.5, 0.625, 0.75, 0.875, 1.0, 1.125, 1.25, 1.375]).to('xla')
xs.mark_sharding(x_2, mesh, (None,))
x_2.requires_grad_()
running_mean = x_1.detach().clone()
running_variance = x_2.detach().clone()
F.batch_norm(x_0.detach(), running_mean, running_variance, training=True)
torch_xla.sync(wait=True)
assert_close(running_variance.cpu()[0].item(), 0.461111114, rtol=0, atol=7.7e-06)
