# torch_xla 2.9.0, 8 CPU devices: Indexing and `embedding` can give zeros or other elements, if an
# operand is unevenly split on a mesh of several axes whose devices are not in ascending order.
import os
os.environ.update(PJRT_DEVICE='CPU', CPU_NUM_DEVICES='8')
import torch
import torch_xla
import torch_xla.distributed.spmd as xs
from torch.testing import assert_close

torch_xla.runtime.use_spmd()
t = torch.tensor([[0.5, 0.6111111, 0.7222222], [0.8333334, 0.9444444, 1.0555556], [1.1666667,
    1.2777778, 1.3888888]])
x_0 = t.to('xla')
mesh = xs.Mesh([4, 1, 5, 2, 0, 3, 7, 6], (2, 4), ('x', 'y'))
xs.mark_sharding(x_0, mesh, ('x', 'y'))
x_0.requires_grad_()
x_1 = torch.tensor([1]).to('xla')
xs.mark_sharding(x_1, mesh, ('y',))
result = x_0.index_select(1, x_1 % 3)
(result * torch.tensor([[-6.0], [5.0], [-4.0]]).to('xla')).sum().backward()
grad_0 = x_0.grad
torch_xla.sync(wait=True)
assert_close(result.cpu()[2, 0].item(), 1.27777779, rtol=0, atol=3.3e-05)
