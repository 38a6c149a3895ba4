# torch_xla 2.9.0, 4 CPU devices: NaN or an infinity times False gives 0, where torch gives NaN,
# sharded or not.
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
t2 = torch.tensor([[-0.9875, -torch.inf], [-0.4875, 0.2625], [-0.1125, 0.7625], [torch.inf,
    0.0125], [0.5125, torch.nan], [-0.7375, 0.3875], [-0.2375, 0.8875], [torch.nan, -0.6125]])
x_1 = t2.to('xla')
xs.mark_sharding(x_1, mesh, (None, None))
with_float32 = x_0 + x_1.float()
with_a_mask = x_0 * (x_1 > 0)
with_a_scalar = x_0 + 0.5
torch_xla.sync(wait=True)
assert_close(with_a_mask.cpu()[0, 1].item(), torch.nan, rtol=0, atol=1.3e-35, equal_nan=True)
