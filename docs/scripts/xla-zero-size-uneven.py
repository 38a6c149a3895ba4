# torch_xla 2.9.0, 4 CPU devices: A tensor with no elements cannot be split unevenly: padding its
# shards raises.
import os
os.environ.update(PJRT_DEVICE='CPU', CPU_NUM_DEVICES='4')
import torch
import torch_xla
import torch_xla.distributed.spmd as xs
from torch.testing import assert_close

torch_xla.runtime.use_spmd()
x = torch.empty((1, 0), dtype=torch.float32).to('xla')
mesh = xs.Mesh([0, 1, 2, 3], (4,), ('x',))
xs.mark_sharding(x, mesh, ('x', None))
torch_xla.sync(wait=True)
assert_close(x.cpu(), torch.empty((1, 0), dtype=torch.float32), rtol=0, atol=0)
