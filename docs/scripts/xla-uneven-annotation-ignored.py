# torch_xla 2.9.0, 4 CPU devices: A pending result that is annotated with an uneven split comes back
# replicated, and its -0.0 can become 0.0 on the way.
import os
os.environ.update(PJRT_DEVICE='CPU', CPU_NUM_DEVICES='4')
import torch
import torch_xla
import torch_xla.distributed.spmd as xs
from torch.testing import assert_close

torch_xla.runtime.use_spmd()
x = torch.tensor([1.0]).to('xla').flip([0])
mesh = xs.Mesh([0, 1, 2, 3], (4,), ('x',))
xs.mark_sharding(x, mesh, ('x',))
torch_xla.sync(wait=True)
assert_close(xs.xla_sharding.wrap_as_sharded_tensor(x).local_shards[1].unpadded_data,
    torch.empty((0,), dtype=torch.float32), rtol=0, atol=0)
