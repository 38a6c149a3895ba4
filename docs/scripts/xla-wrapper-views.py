# torch_xla 2.9.0, 4 CPU devices: Many operations on views of a wrapper fail an internal assertion,
# among them the backward pass of a matrix product. So a model whose parameters are wrappers cannot
# be trained.
import os
os.environ.update(PJRT_DEVICE='CPU', CPU_NUM_DEVICES='4')
import torch
import torch_xla
import torch_xla.distributed.spmd as xs
from torch.testing import assert_close

torch_xla.runtime.use_spmd()
t = torch.tensor([[0.5, 0.6111111, 0.7222222], [0.8333334, 0.9444444, 1.0555556], [1.1666667,
    1.2777778, 1.3888888]])
t2 = t.to('xla')
mesh = xs.Mesh([0, 1, 2, 3], (4,), ('x',))
x_0 = xs.mark_sharding(t2, mesh, ('x', None))
x_0.requires_grad_()
x_1 = xs.mark_sharding(torch.tensor([0.5, 0.8333334, 1.1666667]).to('xla'), mesh, (None,))
x_1.requires_grad_()
result = x_0 @ x_1
t3 = torch.tensor([-6.0, 5.0, -4.0])
(result * xs.mark_sharding(t3.to('xla'), mesh, (None,))).sum().backward()
grad_0 = x_0.grad
grad_1 = x_1.grad
torch_xla.sync(wait=True)
assert_close(getattr(result, 'global_tensor', result).cpu()[0], torch.tensor(1.6018519),
    rtol=0.0001, atol=0.0001)
assert_close(getattr(grad_0, 'global_tensor', grad_0).cpu()[0, 0], torch.tensor(-3.0), rtol=0.0001,
    atol=0.0001)
assert_close(getattr(grad_1, 'global_tensor', grad_1).cpu()[0], torch.tensor(-3.5), rtol=0.0001,
    atol=0.0001)
