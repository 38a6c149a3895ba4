# torch_xla 2.9.0, 4 CPU devices: A view of a wrapper does not share its base's memory: an in-place
# update of one is missing from the other.
import os
os.environ.update(PJRT_DEVICE='CPU', CPU_NUM_DEVICES='4')
import torch
import torch_xla
import torch_xla.distributed.spmd as xs
from torch.testing import assert_close

torch_xla.runtime.use_spmd()
t = torch.tensor([1.0, 8.0, -7.0, 6.0]).to('xla')
mesh = xs.Mesh([0, 1, 2, 3], (4,), ('x',))
first = xs.mark_sharding(t, mesh, ('x',))
tensor_1 = first.transpose(0, -1)
first.mul_(-1)
torch_xla.sync(wait=True)
assert_close(getattr(tensor_1, 'global_tensor', tensor_1).cpu(), torch.tensor([-1.0, -8.0, 7.0,
    -6.0]), rtol=0, atol=0)
