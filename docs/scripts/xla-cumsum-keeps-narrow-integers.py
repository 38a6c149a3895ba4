# torch_xla 2.9.0, 4 CPU devices: `cumsum` of integers keeps their dtype and so can overflow, where
# torch gives int64.
import os
os.environ.update(PJRT_DEVICE='CPU', CPU_NUM_DEVICES='4')
import torch
import torch_xla
import torch_xla.distributed.spmd as xs

torch_xla.runtime.use_spmd()
t = torch.tensor([[16777217, -16785136], [16793055, -16800974], [16808893, -16816812], [16824731,
    -16832650], [16840569, -16848488], [16856407, -16864326], [16872245, -16880164], [16888083,
    -16896002]], dtype=torch.int32)
x_0 = t.to('xla')
mesh = xs.Mesh([0, 1, 2, 3], (4,), ('x',))
xs.mark_sharding(x_0, mesh, ('x', None))
result = torch.cumsum(x_0, dim=0)
torch_xla.sync(wait=True)
assert result.dtype == torch.int64
