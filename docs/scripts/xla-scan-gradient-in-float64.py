# torch_xla 2.9.0, 4 CPU devices: The backward pass of `scan` raises for float64: the part that it
# builds with JAX comes out as float32.
import os
os.environ.update(PJRT_DEVICE='CPU', CPU_NUM_DEVICES='4')
import torch
import torch_xla
import torch_xla.distributed.spmd as xs
from torch.testing import assert_close
from torch_xla.experimental.scan import scan

torch_xla.runtime.use_spmd()
first = torch.tensor([1.0, 8.0, -7.0, 6.0], dtype=torch.float64).to('xla')
mesh = xs.Mesh([0, 1, 2, 3], (4,), ('x',))
xs.mark_sharding(first, mesh, ('x',))
first.requires_grad_()
t = torch.tensor([[-6.0, 5.0, -4.0, 3.0], [-2.0, 1.0, 8.0, -7.0], [6.0, -5.0, 4.0, -8.0]],
    dtype=torch.float64)
rows = t.to('xla')
xs.mark_sharding(rows, mesh, (None, 'x'))
rows.requires_grad_()
def step(carry, x):
    return (carry * x, carry - x)
t2, t3 = scan(step, first, rows)
t4 = (t2 * torch.tensor([-6.0, 5.0, -4.0, 3.0], dtype=torch.float64).to('xla')).sum()
t5 = torch.tensor([[-4.0, 3.0, -2.0, 1.0], [8.0, -7.0, -3.0, 2.0], [-1.0, -8.0, 7.0, -6.0]],
    dtype=torch.float64)
(t4 + (t3 * t5.to('xla')).sum()).backward()
init_grad = first.grad
xs_grad = rows.grad
torch_xla.sync(wait=True)
assert_close(init_grad.cpu()[0], torch.tensor(-496.0, dtype=torch.float64), rtol=4e-12, atol=4e-12)
assert_close(xs_grad.cpu()[0, 0], torch.tensor(86.0, dtype=torch.float64), rtol=4e-12, atol=4e-12)
