# torch_xla 2.9.0, 4 CPU devices: `logsumexp` gives NaN where the largest element is infinite, as in
# a row that is wholly masked with -inf, sharded or not.
import os
os.environ.update(PJRT_DEVICE='CPU', CPU_NUM_DEVICES='4')
import torch
import torch_xla
import torch_xla.distributed.spmd as xs
from torch.testing import assert_close

torch_xla.runtime.use_spmd()
t = torch.tensor([[-97.5], [27.5], [2.5], [77.5], [-47.5], [-torch.inf], [-torch.inf], [-22.5]])
x_0 = t.to('xla')
mesh = xs.Mesh([0, 1, 2, 3], (4,), ('x',))
xs.mark_sharding(x_0, mesh, ('x', None))
x_0.requires_grad_()
result = torch.logsumexp(x_0, dim=1, keepdim=False)
t2 = torch.tensor([-6.0, 5.0, -4.0, 3.0, -2.0, 1.0, 8.0, -7.0])
(result * t2.to('xla')).sum().backward()
grad_0 = x_0.grad
torch_xla.sync(wait=True)
assert_close(result.cpu()[5].item(), -torch.inf, rtol=0, atol=1.3e-35)
