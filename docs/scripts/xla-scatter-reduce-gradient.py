# torch_xla 2.9.0, 4 CPU devices: On a mesh of several axes, the gradient of `scatter_reduce` with
# `amin` can be infinite.
import os
os.environ.update(PJRT_DEVICE='CPU', CPU_NUM_DEVICES='4')
import torch
import torch_xla
import torch_xla.distributed.spmd as xs
from torch.testing import assert_close

torch_xla.runtime.use_spmd()
t = torch.tensor([[-5.27935, 1.60851, 0.0501927, -7.06566, -3.9835], [-4.20349, -8.91686, 0.858337,
    6.13525, 3.65277], [-4.2762, -8.26439, -7.26099, 0.166943, 6.19122], [-3.64475, -4.89731,
    -4.80111, -0.779118, -8.54689], [-7.942, 8.85952, -4.29224, -1.62327, -2.40797], [-7.90656,
    -1.58664, 2.75505, -3.65452, -0.383578], [-0.0430516, -8.95954, 6.54045, 7.26995, 6.13625],
    [-2.95559, 4.70307, -8.4323, -2.22648, -1.83046], [-3.17835, 3.78, -4.10092, -1.04313,
    -2.59878], [-8.45175, -1.48627, -7.62729, 5.24794, 4.81017]])
x_0 = t.to('xla')
mesh = xs.Mesh([0, 1, 2, 3], (2, 2), ('x', 'y'))
xs.mark_sharding(x_0, mesh, (('x', 'y'), None))
x_0.requires_grad_()
t2 = torch.tensor([[0, 2], [4, 2], [2, 3], [4, 0], [3, 0], [1, 4], [4, 0], [2, 4], [3, 2], [0, 4]])
x_1 = t2.to('xla')
xs.mark_sharding(x_1, mesh, (('x',), ('y',)))
t3 = torch.tensor([[8.43113, -3.02223], [0.45767, 1.76302], [8.98397, 8.24952], [-4.65786,
    -7.65812], [-8.11159, -4.33404], [7.56708, 3.02265], [8.68368, 6.67099], [0.130479, -5.57798],
    [8.78851, 7.21954], [3.89649, -4.91637]])
x_2 = t3.to('xla')
xs.mark_sharding(x_2, mesh, (None, 'x'))
x_2.requires_grad_()
result_0 = torch.scatter_reduce(x_0, -1, x_1, x_2, 'amin', include_self=False)
t4 = torch.tensor([[-6.0, 5.0, -4.0, 3.0, -2.0], [1.0, 8.0, -7.0, 6.0, -5.0], [4.0, -8.0, 8.0,
    -7.0, 6.0], [-5.0, 4.0, -3.0, 2.0, -1.0], [-8.0, 7.0, -6.0, 5.0, -4.0], [3.0, -2.0, 6.0, -5.0,
    4.0], [-3.0, 2.0, -1.0, -8.0, 7.0], [-6.0, 5.0, -4.0, 3.0, -2.0], [1.0, 8.0, -7.0, -3.0, 2.0],
    [-1.0, -8.0, 7.0, -6.0, 5.0]])
t5 = t4.to('xla')
grad_0, grad_1 = torch.autograd.grad(((result_0 * t5).sum(),), (x_0, x_2), allow_unused=False)
torch_xla.sync(wait=True)
assert_close(grad_0.cpu()[5, 0].item(), 3.0, rtol=0, atol=5e-05)
