# torch_xla 2.9.0, 4 CPU devices: `copy.deepcopy` of a wrapper, or of a module that holds one,
# raises.
import os
os.environ.update(PJRT_DEVICE='CPU', CPU_NUM_DEVICES='4')
import copy
import torch
import torch_xla
import torch_xla.distributed.spmd as xs
from torch.testing import assert_close

torch_xla.runtime.use_spmd()
t = torch.tensor([1.0]).to('xla')
mesh = xs.Mesh([0, 1, 2, 3], (4,), ('x',))
x = xs.mark_sharding(t, mesh, (None,))
copy2 = copy.deepcopy(x)
torch_xla.sync(wait=True)
assert_close(getattr(copy2, 'global_tensor', copy2).cpu(), torch.tensor([1.0]), rtol=0, atol=0)
assert_close(getattr(x, 'global_tensor', x).cpu(), torch.tensor([1.0]), rtol=0, atol=0)
