# torch_xla 2.9.0, 4 CPU devices: Under `torch.compile`, `nll_loss` raises in the bridge to Dynamo,
# which gets fewer results back than it recorded.
import os
os.environ.update(PJRT_DEVICE='CPU', CPU_NUM_DEVICES='4')
import torch
import torch.nn.functional as F
import torch_xla
import torch_xla.distributed.spmd as xs
from torch.testing import assert_close

torch_xla.runtime.use_spmd()
x_0 = (torch.arange(24) / 24 + 0.5).reshape((8, 3)).to('xla')
mesh = xs.Mesh([0, 1, 2, 3], (4,), ('x',))
xs.mark_sharding(x_0, mesh, ('x', None))
x_0.requires_grad_()
x_1 = torch.tensor([1, 8, 15, 6, 13, 4, 11, 2]).to('xla')
xs.mark_sharding(x_1, mesh, (None,))
x_2 = torch.tensor([0.875, 1.2083334, 1.5416667]).to('xla')
xs.mark_sharding(x_2, mesh, (None,))
x_2.requires_grad_()
def function(a, b, c):
    return F.nll_loss(a, b % 3, weight=c.detach())
result = torch.compile(function, backend='openxla', fullgraph=True)(x_0, x_1, x_2)
(result * torch.tensor(-6.0).to('xla')).sum().backward()
grad_0 = x_0.grad
grad_2 = x_2.grad
torch_xla.sync(wait=True)
assert_close(result.cpu(), torch.tensor(-1.0140625), rtol=0.0001, atol=0.0001)
assert_close(grad_0.cpu()[0, 0], torch.tensor(0.0), rtol=0.0001, atol=0.0001)
assert grad_2 is None
