# torch_xla 2.9.0, 4 CPU devices: `copy_` between different layouts fails an internal check if it
# also casts or broadcasts.
import os
os.environ.update(PJRT_DEVICE='CPU', CPU_NUM_DEVICES='4')
import torch
import torch_xla
import torch_xla.distributed.spmd as xs
from torch.testing import assert_close

torch_xla.runtime.use_spmd()
dst = torch.tensor([[-38.0], [39.0], [-40.0], [41.0]], dtype=torch.bfloat16).to('xla')
mesh = xs.Mesh([0, 1, 2, 3], (4,), ('x',))
xs.mark_sharding(dst, mesh, (None, 'x'))
src = torch.tensor([[1.0], [8.0], [15.0], [6.0]]).to('xla')
xs.mark_sharding(src, mesh, ('x', None))
dst.copy_(src)
torch_xla.sync(wait=True)
assert_close(xs.xla_sharding.wrap_as_sharded_tensor(dst).local_shards[0].unpadded_data,
    torch.tensor([[1.0]], dtype=torch.bfloat16), rtol=0, atol=0)
assert_close(xs.xla_sharding.wrap_as_sharded_tensor(src).local_shards[0].unpadded_data,
    torch.tensor([[1.0]]), rtol=0, atol=0)
