# torch_xla 2.7.0, 4 CPU devices: There is no `mark_sharding_with_gradients`, which a scan's body
# needs to annotate a value.
import os
os.environ.update(PJRT_DEVICE='CPU', CPU_NUM_DEVICES='4')
import torch
import torch_xla
import torch_xla.distributed.spmd as xs
from torch.testing import assert_close
from torch_xla.experimental.scan import scan

torch_xla.runtime.use_spmd()
init = torch.tensor([1.0, 8.0, -7.0, 6.0]).to('xla')
mesh = xs.Mesh([0, 1, 2, 3], (4,), ('x',))
xs.mark_sharding(init, mesh, ('x',))
xs2 = torch.tensor([[-6.0, 5.0, -4.0, 3.0], [-2.0, 1.0, 8.0, -7.0]]).to('xla')
xs.mark_sharding(xs2, mesh, (None, 'x'))
def step(carry, x):
    return (xs.mark_sharding_with_gradients(x - carry, mesh, (None,)), carry + x)
carry2, ys = scan(step, init, xs2)
torch_xla.sync(wait=True)
assert_close(carry2.cpu()[0], torch.tensor(5.0), rtol=0.0001, atol=0.0001)
assert_close(ys.cpu()[0, 0], torch.tensor(-5.0), rtol=0.0001, atol=0.0001)
