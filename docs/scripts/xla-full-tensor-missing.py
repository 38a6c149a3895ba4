# torch_xla 2.9.0, 4 CPU devices: `full_tensor` raises: the wrapper has none that works.
import os
os.environ.update(PJRT_DEVICE='CPU', CPU_NUM_DEVICES='4')
import torch
import torch_xla
import torch_xla.distributed.spmd as xs
from torch.testing import assert_close

torch_xla.runtime.use_spmd()
t = torch.tensor([1.0]).to('xla')
mesh = xs.Mesh([0, 1, 2, 3], (4,), ('x',))
x = xs.mark_sharding(t, mesh, (None,))
whole = x.full_tensor().cpu()
torch_xla.sync(wait=True)
assert_close(whole.cpu(), torch.tensor([1.0]), rtol=0, atol=0)
