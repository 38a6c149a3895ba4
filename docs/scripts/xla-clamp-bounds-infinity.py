# torch_xla 2.9.0, 4 CPU devices: `clamp` with no `min` turns -inf into the lowest finite number,
# sharded or not.
import os
os.environ.update(PJRT_DEVICE='CPU', CPU_NUM_DEVICES='4')
import torch
import torch_xla
import torch_xla.distributed.spmd as xs
from torch.testing import assert_close

torch_xla.runtime.use_spmd()
t = torch.tensor([[-0.98333335, -torch.inf, -0.31666666], [0.68333334, 0.18333334, torch.inf],
    [0.35, -0.65, 0.85], [0.016666668, torch.nan, -0.48333332]])
x_0 = t.to('xla')
mesh = xs.Mesh([0, 1, 2, 3], (4,), ('x',))
xs.mark_sharding(x_0, mesh, ('x', None))
result = torch.clamp(x_0, min=None, max=0.8125)
torch_xla.sync(wait=True)
assert_close(result.cpu()[0, 1].item(), -torch.inf, rtol=0, atol=1.3e-35)
