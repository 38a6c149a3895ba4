# torch_xla 2.9.0, 4 CPU devices: `torch.einsum` of wrappers gives wrong values and gradients. The
# same call on the annotated plain tensors is right.
import os
os.environ.update(PJRT_DEVICE='CPU', CPU_NUM_DEVICES='4')
import torch
import torch_xla
import torch_xla.distributed.spmd as xs
from torch.testing import assert_close

torch_xla.runtime.use_spmd()
t = (torch.arange(27) / 27 + 0.5).reshape((3, 3, 3)).to('xla')
mesh = xs.Mesh([0, 1, 2, 3], (4,), ('x',))
x_0 = xs.mark_sharding(t, mesh, ('x', None, None))
x_0.requires_grad_()
t2 = torch.tensor([[0.5, 0.6111111, 0.7222222], [0.8333334, 0.9444444, 1.0555556], [1.1666667,
    1.2777778, 1.3888888]])
x_1 = xs.mark_sharding(t2.to('xla'), mesh, (None, None))
x_1.requires_grad_()
result = torch.functional.einsum('abc,cd->adb', x_0, x_1)
t3 = torch.tensor([[[-6.0, 5.0, -4.0], [3.0, -2.0, 1.0], [8.0, -7.0, 6.0]], [[-5.0, 4.0, -8.0],
    [8.0, -7.0, 6.0], [-5.0, 4.0, -3.0]], [[2.0, -1.0, -8.0], [7.0, -6.0, 5.0], [-4.0, 3.0, -2.0]]])
(result * xs.mark_sharding(t3.to('xla'), mesh, (None, None, None))).sum().backward()
grad_0 = x_0.grad
grad_1 = x_1.grad
torch_xla.sync(wait=True)
assert_close(getattr(result, 'global_tensor', result).cpu()[0, 0, 0].item(), 1.36728402, rtol=0,
    atol=4.5e-05)
