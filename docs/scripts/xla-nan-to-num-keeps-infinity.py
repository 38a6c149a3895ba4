# torch_xla 2.9.0, 4 CPU devices: `nan_to_num` of bfloat16 leaves infinities as they are, sharded or
# not.
import os
os.environ.update(PJRT_DEVICE='CPU', CPU_NUM_DEVICES='4')
import torch
import torch_xla
import torch_xla.distributed.spmd as xs
from torch.testing import assert_close

torch_xla.runtime.use_spmd()
t = torch.tensor([[-0.98828125, -torch.inf], [-0.48828125, 0.26171875], [-0.11230469, 0.76171875],
    [torch.inf, 0.012512207], [0.51171875, torch.nan], [-0.73828125, 0.38671875], [-0.23730469,
    0.88671875], [torch.nan, -0.61328125]], dtype=torch.bfloat16)
x_0 = t.to('xla')
mesh = xs.Mesh([0, 1, 2, 3], (4,), ('x',))
xs.mark_sharding(x_0, mesh, ('x', None))
t2 = x_0.detach()
floor = torch.floor(t2)
ceil = torch.ceil(t2)
round2 = torch.round(t2)
trunc = torch.trunc(t2)
sign = torch.sign(t2)
isnan = torch.isnan(t2)
isinf = torch.isinf(t2)
nan_to_num = torch.nan_to_num(t2)
torch_xla.sync(wait=True)
assert_close(nan_to_num.cpu()[0, 1], torch.tensor(-3.3895314e+38, dtype=torch.bfloat16), rtol=0,
    atol=0)
