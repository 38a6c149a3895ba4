# torch_xla 2.9.0, 4 CPU devices: Until a sync, a clone or copy shares its annotation with its
# source. Clearing or annotating it then fails, or makes the source read wrong values.
import os
os.environ.update(PJRT_DEVICE='CPU', CPU_NUM_DEVICES='4')
import torch
import torch_xla
import torch_xla.distributed.spmd as xs
from torch.testing import assert_close

torch_xla.runtime.use_spmd()
first = torch.tensor([[1.0], [8.0], [-7.0], [6.0]]).to('xla')
mesh = xs.Mesh([0, 1, 2, 3], (4,), ('x',))
xs.mark_sharding(first, mesh, ('x', None))
tensor_1 = xs.clear_sharding(first.clone())
xs.mark_sharding(tensor_1, mesh, (None, None))
torch_xla.sync(wait=True)
assert_close(first.cpu(), torch.tensor([[1.0], [8.0], [-7.0], [6.0]]), rtol=0, atol=0)
assert_close(tensor_1.cpu(), torch.tensor([[1.0], [8.0], [-7.0], [6.0]]), rtol=0, atol=0)
