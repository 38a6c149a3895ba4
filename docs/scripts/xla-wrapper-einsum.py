# torch_xla 2.9.0, 4 CPU devices: `torch.einsum` of wrappers gives wrong values and gradients. The
# same call on the annotated plain tensors is right.
import os
os.environ.update(PJRT_DEVICE='CPU', CPU_NUM_DEVICES='4')
import torch
import torch_xla
import torch_xla.distributed.spmd as xs
from torch.testing import assert_close

torch_xla.runtime.use_spmd()
t = torch.linspace(0.5, 1.5, 27).reshape((3, 3, 3)).to('xla')
mesh = xs.Mesh([0, 1, 2, 3], (4,), ('x',))
x_0 = xs.mark_sharding(t, mesh, ('x', None, None))
x_0.requires_grad_()
t2 = torch.linspace(0.5, 1.5, 9)
x_1 = xs.mark_sharding(t2.reshape((3, 3)).to('xla'), mesh, (None, None))
x_1.requires_grad_()
result = torch.functional.einsum('abc,cd->adb', x_0, x_1)
t3 = torch.tensor([[[-6.0, 5.0, -4.0], [3.0, -2.0, 1.0], [8.0, -7.0, 6.0]], [[-5.0, 4.0, -8.0],
    [8.0, -7.0, 6.0], [-5.0, 4.0, -3.0]], [[2.0, -1.0, -8.0], [7.0, -6.0, 5.0], [-4.0, 3.0, -2.0]]])
(result * xs.mark_sharding(t3.to('xla'), mesh, (None, None, None))).sum().backward()
grad_0 = x_0.grad
grad_1 = x_1.grad
torch_xla.sync(wait=True)
assert_close(getattr(result, 'global_tensor', result).cpu()[0, 0, 0].item(), 1.44230771, rtol=0,
    atol=6.1e-05)
