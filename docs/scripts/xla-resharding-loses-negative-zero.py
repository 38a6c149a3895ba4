# torch_xla 2.9.0, 4 CPU devices: -0.0 can become 0.0 when uneven tiles move between devices, as the
# partitioner joins them by adding to zeros.
import os
os.environ.update(PJRT_DEVICE='CPU', CPU_NUM_DEVICES='4')
import torch
import torch_xla
import torch_xla.distributed.spmd as xs

torch_xla.runtime.use_spmd()
x = torch.tensor([-0.0]).to('xla')
mesh = xs.Mesh([0, 1, 2, 3], (4,), ('x',))
xs.mark_sharding(x, mesh, ('x',))
converted = x.to(torch.bfloat16)
to_its_own_device = x.to(x.device)
torch_xla.sync(wait=True)
assert converted.cpu()[0].signbit() == True, 'a zero changed its sign'
