# torch_xla 2.9.0, 4 CPU devices: `scan` raises if a result of its body is just its input `x`,
# though no gradient is asked for: it always traces a backward pass.
import os
os.environ.update(PJRT_DEVICE='CPU', CPU_NUM_DEVICES='4')
import torch
import torch_xla
import torch_xla.distributed.spmd as xs
from torch.testing import assert_close
from torch_xla.experimental.scan import scan

torch_xla.runtime.use_spmd()
firsts_0 = torch.tensor([1.0, 8.0, -7.0, 6.0]).to('xla')
mesh = xs.Mesh([0, 1, 2, 3], (4,), ('x',))
xs.mark_sharding(firsts_0, mesh, ('x',))
firsts_1 = torch.tensor([-4.0, 3.0, -2.0, 1.0]).to('xla')
xs.mark_sharding(firsts_1, mesh, ('x',))
xs2 = torch.tensor([[-6.0, 5.0, -4.0, 3.0], [-2.0, 1.0, 8.0, -7.0]]).to('xla')
xs.mark_sharding(xs2, mesh, (None, 'x'))
def step(carry, x):
    return ((x, x), carry[0] - carry[1])
scanned = scan(step, (firsts_0, firsts_1), xs2)
torch_xla.sync(wait=True)
assert_close(scanned[0][0].cpu()[0], torch.tensor(-2.0), rtol=0.0001, atol=0.0001)
assert_close(scanned[0][1].cpu()[0], torch.tensor(-2.0), rtol=0.0001, atol=0.0001)
assert_close(scanned[1].cpu()[0, 0], torch.tensor(5.0), rtol=0.0001, atol=0.0001)
