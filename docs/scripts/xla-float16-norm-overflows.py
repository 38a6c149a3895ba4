# torch_xla 2.9.0, 4 CPU devices: A norm of float16 values is infinite once the sum of their squares
# passes 65,504, sharded or not. torch adds them up in float32.
import os
os.environ.update(PJRT_DEVICE='CPU', CPU_NUM_DEVICES='4')
import torch
import torch_xla
import torch_xla.distributed.spmd as xs
from torch.testing import assert_close

torch_xla.runtime.use_spmd()
t = torch.tensor([[-99.2, 67.5, -57.5], [84.2, -65.8, -15.836], [59.16, 75.8, -40.84], [92.5, 17.5,
    -24.17], [-32.5, 0.8335, 9.164], [-82.5, 50.84, 34.16], [-7.5, 42.5, -49.16], [25.83, -90.8,
    -74.2]], dtype=torch.float16)
x_0 = t.to('xla')
mesh = xs.Mesh([0, 1, 2, 3], (4,), ('x',))
xs.mark_sharding(x_0, mesh, ('x', None))
x_0.requires_grad_()
t2 = x_0.detach() * 5
norm = torch.linalg.vector_norm(t2, dim=0)
mean = t2.abs().mean(1)
torch_xla.sync(wait=True)
assert_close(norm.cpu()[0].item(), 969.113632, rtol=0, atol=8.9)
