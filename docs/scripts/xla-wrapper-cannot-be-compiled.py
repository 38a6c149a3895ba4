# torch_xla 2.9.0, 8 CPU devices: `torch.compile` takes the wrapper for a DTensor, and raises when
# it looks for its local tensor.
import os
os.environ.update(PJRT_DEVICE='CPU', CPU_NUM_DEVICES='8')
import torch
import torch_xla
import torch_xla.distributed.spmd as xs
from torch.testing import assert_close

torch_xla.runtime.use_spmd()
t = torch.arange(2664, 2712)
t2 = (t ** 2 * 7919 % 1000003 * 104729 % 10007).argsort(stable=True).double()
t3 = ((t2 + 0.1 + 0.072) / 48 * 2 + -1).to(torch.float32).reshape((3, 16)).to('xla')
mesh = xs.Mesh([0, 1, 2, 3, 4, 5, 6, 7], (4, 2), ('x', 'y'))
x_0 = xs.mark_sharding(t3, mesh, (None, ('y', 'x')))
x_0.requires_grad_()
def function(a):
    return torch.tanh(a)
result = torch.compile(function, backend='openxla', fullgraph=True)(x_0)
t4 = torch.tensor([[-3.0, 2.0, -1.0, 5.0, -4.0, 3.0, -2.0, 1.0, 8.0, -7.0, 6.0, -5.0, 4.0, -3.0,
    2.0, -1.0], [-8.0, 7.0, -6.0, -2.0, 1.0, 8.0, -7.0, 6.0, -5.0, 4.0, -3.0, 2.0, -1.0, -8.0, 7.0,
    -6.0], [5.0, -4.0, 3.0, -7.0, 6.0, -5.0, 4.0, -3.0, 2.0, -1.0, -8.0, 8.0, -7.0, 6.0, -5.0,
    4.0]])
(result * xs.mark_sharding(t4.to('xla'), mesh, (None, None))).sum().backward()
grad_0 = x_0.grad
torch_xla.sync(wait=True)
assert_close(getattr(result, 'global_tensor', result).cpu()[0, 0], torch.tensor(0.6860738),
    rtol=0.0001, atol=0.0001)
assert_close(getattr(grad_0, 'global_tensor', grad_0).cpu()[0, 0], torch.tensor(-1.5879083),
    rtol=0.0001, atol=0.0001)
