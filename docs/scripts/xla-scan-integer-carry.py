# torch_xla 2.9.0, 4 CPU devices: `scan` raises on an integer or bool carry, because it traces every
# carry as requiring a gradient.
import os
os.environ.update(PJRT_DEVICE='CPU', CPU_NUM_DEVICES='4')
import torch
import torch_xla
import torch_xla.distributed.spmd as xs
from torch.testing import assert_close
from torch_xla.experimental.scan import scan

torch_xla.runtime.use_spmd()
init = torch.tensor([1, 8, -7, 6], dtype=torch.int32).to('xla')
mesh = xs.Mesh([0, 1, 2, 3], (4,), ('x',))
xs.mark_sharding(init, mesh, ('x',))
xs2 = torch.tensor([[-6, 5, -4, 3], [-2, 1, 8, -7]], dtype=torch.int32).to('xla')
xs.mark_sharding(xs2, mesh, (None, 'x'))
def step(carry, x):
    return (x - carry, carry + x * 2)
carry2, ys = scan(step, init, xs2)
torch_xla.sync(wait=True)
assert_close(carry2.cpu(), torch.tensor([5, 4, 5, -4], dtype=torch.int32))
assert_close(ys.cpu(), torch.tensor([[-11, 18, -15, 12], [-11, -1, 19, -17]], dtype=torch.int32))
assert_close(init.cpu(), torch.tensor([1, 8, -7, 6], dtype=torch.int32))
assert_close(xs2.cpu(), torch.tensor([[-6, 5, -4, 3], [-2, 1, 8, -7]], dtype=torch.int32))
