# torch_xla 2.9.0, 4 CPU devices: A clone or view can keep hold of its source's annotation. Clearing
# or annotating the source afterwards then fails, or changes the layout of the clone.
import os
os.environ.update(PJRT_DEVICE='CPU', CPU_NUM_DEVICES='4')
import torch
import torch_xla
import torch_xla.distributed.spmd as xs
from torch.testing import assert_close

torch_xla.runtime.use_spmd()
first = torch.tensor([1.0, 8.0, -7.0, 6.0]).to('xla')
mesh = xs.Mesh([0, 1, 2, 3], (4,), ('x',))
xs.mark_sharding(first, mesh, ('x',))
first.mul_(-1)
torch_xla.sync(wait=True)
tensor_0 = xs.clear_sharding(first)
tensor_1 = tensor_0.clone()
xs.mark_sharding(tensor_0, mesh, (None,))
torch_xla.sync(wait=True)
assert_close(tensor_0.cpu(), torch.tensor([-1.0, -8.0, 7.0, -6.0]), rtol=0, atol=0)
assert_close(tensor_1.cpu(), torch.tensor([-1.0, -8.0, 7.0, -6.0]), rtol=0, atol=0)
