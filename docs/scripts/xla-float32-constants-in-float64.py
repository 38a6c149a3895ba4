# torch_xla 2.9.0, 4 CPU devices: In float64, `gelu`, `log2`, `log10` and the normalizations are
# right to some 8 digits only, sharded or not, as if their constants were float32.
import os
os.environ.update(PJRT_DEVICE='CPU', CPU_NUM_DEVICES='4')
import torch
import torch.nn.functional as F
import torch_xla
import torch_xla.distributed.spmd as xs
from torch.testing import assert_close

torch_xla.runtime.use_spmd()
x_0 = (torch.arange(24) / 24 + 0.5).to(torch.float64).reshape((8, 3)).to('xla')
mesh = xs.Mesh([0, 1, 2, 3], (4,), ('x',))
xs.mark_sharding(x_0, mesh, ('x', None))
x_0.requires_grad_()
t = torch.tensor([0.5, 0.8333333730697632, 1.1666667461395264], dtype=torch.float64)
x_1 = t.to('xla')
xs.mark_sharding(x_1, mesh, (None,))
x_1.requires_grad_()
t2 = torch.tensor([0.5, 0.8333333730697632, 1.1666667461395264], dtype=torch.float64)
x_2 = t2.to('xla')
xs.mark_sharding(x_2, mesh, (None,))
x_2.requires_grad_()
result = F.layer_norm(x_0, (3,), weight=x_1, bias=x_2, eps=0.1)
t3 = torch.tensor([[-6.0, 5.0, -4.0], [3.0, -2.0, 1.0], [8.0, -7.0, 6.0], [-5.0, 4.0, -8.0], [8.0,
    -7.0, 6.0], [-5.0, 4.0, -3.0], [2.0, -1.0, -8.0], [7.0, -6.0, 5.0]], dtype=torch.float64)
(result * t3.to('xla')).sum().backward()
grad_0 = x_0.grad
grad_1 = x_1.grad
grad_2 = x_2.grad
torch_xla.sync(wait=True)
assert_close(result.cpu()[0, 0].item(), 0.43449719187409597, rtol=0, atol=9.3e-13)
