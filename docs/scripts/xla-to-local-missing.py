# torch_xla 2.9.0, 4 CPU devices: `to_local` raises: the wrapper has none of its own, and the one
# that it inherits from DTensor cannot work.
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
ordinary = torch.tensor([1.0]).to('xla')
local = xs.xla_sharding.wrap_as_sharded_tensor(x).to_local()
torch_xla.sync(wait=True)
assert (type(local) is type(ordinary)) == True
assert (local.device == ordinary.device) == True
assert_close(local.cpu(), torch.tensor([1.0]), rtol=0, atol=0)
assert_close(x.cpu(), torch.tensor([1.0]), rtol=0, atol=0)
