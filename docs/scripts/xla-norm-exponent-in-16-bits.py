# torch_xla 2.9.0, 4 CPU devices: The 3-norm of large or small 16-bit floats is several percent off,
# sharded or not, as if the exponent 1/3 were rounded to their dtype.
import os
os.environ.update(PJRT_DEVICE='CPU', CPU_NUM_DEVICES='4')
import torch
import torch_xla
import torch_xla.distributed.spmd as xs
from torch.testing import assert_close

torch_xla.runtime.use_spmd()
t = torch.tensor([[6.845221e-08], [-73.5], [1.257658e-05], [-588.0], [4.3809414e-06],
    [-0.002243042], [26.375], [-211.0], [0.00010061264], [-864256.0], [1688.0], [-0.14355469],
    [37632.0], [-0.0008049011], [0.00028038025], [-0.017944336], [0.051513672], [-6914048.0],
    [5.476177e-07], [-9.1875], [1.1484375], [-0.006439209], [4704.0], [-2408448.0], [3.296875],
    [-3.504753e-05], [0.41210938], [-13504.0], [1.9650906e-07], [-1.5720725e-06], [301056.0],
    [-108032.0]], dtype=torch.bfloat16)
x_0 = t.to('xla')
mesh = xs.Mesh([0, 1, 2, 3], (4,), ('x',))
xs.mark_sharding(x_0, mesh, ('x', None))
x_0.requires_grad_()
result = torch.linalg.vector_norm(x_0, dim=1, keepdim=False, ord=3)
t2 = torch.tensor([-6.0, 5.0, -4.0, 3.0, -2.0, 1.0, 8.0, -7.0, 6.0, -5.0, 4.0, -8.0, 8.0, -7.0,
    6.0, -5.0, 4.0, -3.0, 2.0, -1.0, -8.0, 7.0, -6.0, 5.0, -4.0, 3.0, -2.0, 6.0, -5.0, 4.0, -3.0,
    2.0], dtype=torch.bfloat16)
(result * t2.to('xla')).sum().backward()
grad_0 = x_0.grad
torch_xla.sync(wait=True)
assert_close(result.cpu()[0].item(), 6.84522092e-08, rtol=0, atol=2e-09)
