# torch_xla 2.8.1, 4 CPU devices: The backward pass of `batch_norm` aborts the process if it uses
# running statistics.
import os
os.environ.update(PJRT_DEVICE='CPU', CPU_NUM_DEVICES='4')
import torch
import torch.nn.functional as F
import torch_xla
import torch_xla.distributed.spmd as xs
from torch.testing import assert_close

torch_xla.runtime.use_spmd()
t = torch.tensor([[0.5, 0.5833333, 0.6666667, 0.75], [0.8333334, 0.9166666, 1.0, 1.0833333],
    [1.1666667, 1.25, 1.3333333, 1.4166667]])
t2 = t.to('xla')
mesh = xs.Mesh([0, 1, 2, 3], (4,), ('x',))
x_0 = xs.mark_sharding(t2, mesh, (None, 'x'))
x_0.requires_grad_()
x_1 = xs.mark_sharding(torch.tensor([0.5, 0.75, 1.0, 1.25]).to('xla'), mesh, ('x',))
x_1.requires_grad_()
x_2 = xs.mark_sharding(torch.tensor([0.5, 0.75, 1.0, 1.25]).to('xla'), mesh, ('x',))
x_2.requires_grad_()
result = F.batch_norm(x_0, x_2.detach(), x_1.detach().abs(), weight=x_1, bias=x_2, eps=0.1)
t3 = torch.tensor([[-6.0, 5.0, -4.0, 3.0], [-2.0, 1.0, 8.0, -7.0], [6.0, -5.0, 4.0, -8.0]])
(result * xs.mark_sharding(t3.to('xla'), mesh, (None, None))).sum().backward()
grad_0 = x_0.grad
grad_1 = x_1.grad
grad_2 = x_2.grad
torch_xla.sync(wait=True)
assert_close(getattr(result, 'global_tensor', result).cpu()[0, 0], torch.tensor(0.5), rtol=0.0001,
    atol=0.0001)
assert_close(getattr(grad_0, 'global_tensor', grad_0).cpu()[0, 0], torch.tensor(-3.8729832),
    rtol=0.0001, atol=0.0001)
assert_close(getattr(grad_1, 'global_tensor', grad_1).cpu()[0], torch.tensor(4.303315),
    rtol=0.0001, atol=0.0001)
assert_close(getattr(grad_2, 'global_tensor', grad_2).cpu()[0], torch.tensor(-2.0), rtol=0.0001,
    atol=0.0001)
