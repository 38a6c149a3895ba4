# torch_xla 2.9.0, 4 CPU devices: After `copy_` or `to(copy=True)` and a sync, an in-place update of
# the copy can make its source unreadable.
import os
os.environ.update(PJRT_DEVICE='CPU', CPU_NUM_DEVICES='4')
import torch
import torch_xla
import torch_xla.distributed.spmd as xs
from torch.testing import assert_close

torch_xla.runtime.use_spmd()
x = torch.tensor([1.0]).to('xla')
mesh = xs.Mesh([0, 1, 2, 3], (4,), ('x',))
xs.mark_sharding(x, mesh, (None,))
copy2 = x.to(torch.float32, copy=True)
torch_xla.sync(wait=True)
with torch.no_grad():
    copy2.add_(3)
torch_xla.sync(wait=True)
assert_close(copy2.cpu(), torch.tensor([4.0]), rtol=0, atol=0)
assert_close(x.cpu(), torch.tensor([1.0]), rtol=0, atol=0)
