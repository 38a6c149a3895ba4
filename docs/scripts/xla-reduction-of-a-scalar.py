# torch_xla 2.9.0, 8 CPU devices: A reduction along dimension 0 of a tensor with no dimensions
# raises, sharded or not. torch allows it.
import os
os.environ.update(PJRT_DEVICE='CPU', CPU_NUM_DEVICES='8')
import torch
import torch_xla
import torch_xla.distributed.spmd as xs
from torch.testing import assert_close

torch_xla.runtime.use_spmd()
t = torch.tensor([[-0.975], [0.275], [0.025], [0.775], [-0.475], [0.525], [-0.725], [-0.225]])
tensor = t.to('xla')
mesh = xs.Mesh([0, 1, 2, 3, 4, 5, 6, 7], (8,), ('x',))
xs.mark_sharding(tensor, mesh, ('x', None))
scalar = torch.tensor(0.6).to('xla')
xs.mark_sharding(scalar, mesh, ())
indices = torch.tensor([1, 8, 15]).to('xla')
xs.mark_sharding(indices, mesh, (None,))
result = tensor.sum().sum(0)
torch_xla.sync(wait=True)
assert_close(result.cpu(), torch.tensor(-0.8000002), rtol=0.0001, atol=0.0001)
