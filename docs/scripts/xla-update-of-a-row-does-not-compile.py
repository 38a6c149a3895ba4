# torch_xla 2.7.0, 4 CPU devices: An update of one index of a split dimension fails to compile: the
# partitioner compares its 64-bit position with a 32-bit offset.
import os
os.environ.update(PJRT_DEVICE='CPU', CPU_NUM_DEVICES='4')
import torch
import torch_xla
import torch_xla.distributed.spmd as xs
from torch.testing import assert_close

torch_xla.runtime.use_spmd()
base = torch.tensor([[[1.0]], [[8.0]], [[-7.0]], [[6.0]]]).to('xla')
mesh = xs.Mesh([0, 1, 2, 3], (4,), ('x',))
xs.mark_sharding(base, mesh, ('x', None, None))
t = base.select(0, 0)
t2 = base.select(0, -1)
t.copy_(t * 3)
t2.copy_(t2 * -5)
base.mul_(2)
view_0 = t + 1
view_1 = t2 + 1
base + 1
torch_xla.sync(wait=True)
assert_close(base.cpu(), torch.tensor([[[6.0]], [[16.0]], [[-14.0]], [[-60.0]]]), rtol=0, atol=0)
assert_close(view_0.cpu(), torch.tensor([[7.0]]), rtol=0, atol=0)
assert_close(view_1.cpu(), torch.tensor([[-59.0]]), rtol=0, atol=0)
