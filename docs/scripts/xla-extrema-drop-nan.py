# torch_xla 2.9.0, 4 CPU devices: `max`, `amax`, `amin` and `clamp` return a number where their
# input has a NaN, sharded or not. XLA's CPU compiler takes the fast form of minimum and maximum by
# default.
import os
os.environ.update(PJRT_DEVICE='CPU', CPU_NUM_DEVICES='4')
import torch
import torch_xla
import torch_xla.distributed.spmd as xs
from torch.testing import assert_close

torch_xla.runtime.use_spmd()
t = torch.tensor([[-0.9875, -torch.inf], [-0.4875, 0.2625], [-0.1125, 0.7625], [torch.inf, 0.0125],
    [0.5125, torch.nan], [-0.7375, 0.3875], [-0.2375, 0.8875], [torch.nan, -0.6125]])
x_0 = t.to('xla')
mesh = xs.Mesh([0, 1, 2, 3], (4,), ('x',))
xs.mark_sharding(x_0, mesh, ('x', None))
t2 = x_0.max(dim=1, keepdim=False)
torch_xla.sync(wait=True)
assert_close(t2[0].cpu()[4].item(), torch.nan, rtol=0, atol=1.3e-35, equal_nan=True)
