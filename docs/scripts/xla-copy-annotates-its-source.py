# torch_xla 2.9.0, 4 CPU devices: `sharded.copy_(src)` puts the destination's annotation on the
# buffer of an unannotated `src` that is already on the devices. Either tensor then reads wrong
# values, or the next sync fails.
import os
os.environ.update(PJRT_DEVICE='CPU', CPU_NUM_DEVICES='4')
import torch
import torch_xla
import torch_xla.distributed.spmd as xs
from torch.testing import assert_close

torch_xla.runtime.use_spmd()
first = torch.tensor([[[1.0]], [[8.0]], [[-7.0]], [[6.0]]]).to('xla')
mesh = xs.Mesh([2, 0, 1, 3], (4, 1), ('x', 'y'))
xs.mark_sharding(first, mesh, (('y', 'x'), None, None))
tensor_1 = torch.tensor([[[-6.0]], [[5.0]], [[-4.0]], [[3.0]]]).to('xla')
xs.mark_sharding(tensor_1, mesh, (None, None, None))
t = xs.clear_sharding(first)
mesh2 = xs.Mesh([0, 1, 2, 3], (2, 2), ('x', 'y'))
xs.mark_sharding(t, mesh2, ('y', None, None))
torch_xla.sync(wait=True)
tensor_0 = xs.clear_sharding(t)
tensor_1.copy_(tensor_0)
torch_xla.sync(wait=True)
assert_close(tensor_0.cpu(), torch.tensor([[[1.0]], [[8.0]], [[-7.0]], [[6.0]]]), rtol=0, atol=0)
assert_close(tensor_1.cpu(), torch.tensor([[[1.0]], [[8.0]], [[-7.0]], [[6.0]]]), rtol=0, atol=0)
