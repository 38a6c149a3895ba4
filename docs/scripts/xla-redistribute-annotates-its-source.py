# torch_xla 2.9.0, 4 CPU devices: `redistribute` gives its source the new layout too.
import os
os.environ.update(PJRT_DEVICE='CPU', CPU_NUM_DEVICES='4')
import torch
import torch_xla
import torch_xla.distributed.spmd as xs
from torch.distributed.tensor import Replicate
from torch.testing import assert_close

torch_xla.runtime.use_spmd()
t = torch.tensor([1.0, -2.0, 3.0, -4.0]).to('xla')
mesh = xs.Mesh([0, 1, 2, 3], (4,), ('x',))
x = xs.mark_sharding(t, mesh, ('x',))
x.redistribute(mesh, [Replicate()])
torch_xla.sync(wait=True)
assert_close(xs.xla_sharding.wrap_as_sharded_tensor(x).local_shards[0].unpadded_data,
    torch.tensor([1.0]), rtol=0, atol=0)
