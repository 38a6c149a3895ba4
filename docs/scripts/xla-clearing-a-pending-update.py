# torch_xla 2.9.0, 4 CPU devices: `clear_sharding` leaves a graph that does not compile, if the
# annotated tensor has a pending in-place update or is itself still pending.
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
tensor_1 = torch.tensor([-6.0, 5.0, -4.0, 3.0]).to('xla')
xs.mark_sharding(tensor_1, mesh, (None,))
first.add_(tensor_1)
tensor_0 = xs.clear_sharding(first)
torch_xla.sync(wait=True)
assert_close(tensor_0.cpu(), torch.tensor([-5.0, 13.0, -11.0, 9.0]), rtol=0, atol=0)
assert_close(tensor_1.cpu(), torch.tensor([-6.0, 5.0, -4.0, 3.0]), rtol=0, atol=0)
