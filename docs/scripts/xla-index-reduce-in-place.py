# torch_xla 2.9.0, 4 CPU devices: `index_reduce_` of a split tensor runs on the CPU, and the next
# computation is handed shards where it was compiled for the whole.
import os
os.environ.update(PJRT_DEVICE='CPU', CPU_NUM_DEVICES='4')
import torch
import torch_xla
import torch_xla.distributed.spmd as xs
from torch.testing import assert_close

torch_xla.runtime.use_spmd()
t = torch.tensor([[-7.04258, -1.90269, -3.64925, -1.73354, -1.76708], [-8.07615, -7.77094,
    -1.40832, 0.11639, -4.08847], [3.39029, -8.10053, -0.607385, 7.91477, -3.67103], [8.12703,
    3.25938, -8.12215, 5.69428, -1.03855], [-4.01766, 7.19688, -7.27286, 0.965744, -1.88432]])
x_0 = t.to('xla')
mesh = xs.Mesh([0, 1, 2, 3], (1, 4), ('x', 'y'))
xs.mark_sharding(x_0, mesh, ('y', None))
x_0.requires_grad_()
x_1 = torch.tensor([0, 2, 2, 0, 1, 1, 0, 4, 0, 3]).to('xla')
xs.mark_sharding(x_1, mesh, (None,))
t2 = torch.tensor([[-6.94221, -0.495896, 1.35131, -3.68577, 5.3404, -5.47685, 8.16633, 6.1677,
    -7.58955, -2.23996], [0.406104, 1.31311, 2.13457, 3.53185, 0.539101, -4.39136, 4.2587,
    -8.63324, -5.33436, -2.25297], [-4.38402, -3.1485, -7.3766, -1.91444, 1.92381, -5.86319,
    -0.461874, 6.44266, -0.925202, 0.25013], [-0.77642, 1.82143, 5.72256, 8.52522, 5.7155, 8.54472,
    -0.650895, -8.08489, -4.2667, 6.12815], [-0.0583423, -4.47342, -6.89681, -8.42267, -7.59607,
    -1.82553, 4.93565, 4.86577, -8.67989, 5.61404]])
x_2 = t2.to('xla')
xs.mark_sharding(x_2, mesh, (None, None))
x_2.requires_grad_()
result_0 = x_0.clone()
result_0.index_reduce_(1, x_1, x_2, 'amax', include_self=False)
t3 = torch.tensor([[-6.0, 5.0, -4.0, 3.0, -2.0], [1.0, 8.0, -7.0, 6.0, -5.0], [4.0, -8.0, 8.0,
    -7.0, 6.0], [-5.0, 4.0, -3.0, 2.0, -1.0], [-8.0, 7.0, -6.0, 5.0, -4.0]])
t4 = t3.to('xla')
grad_0, grad_1 = torch.autograd.grad(((result_0 * t4).sum(),), (x_0, x_2), allow_unused=False)
torch_xla.sync(wait=True)
assert_close(result_0.cpu()[0, 0], torch.tensor(8.16633), rtol=0.0001, atol=0.0001)
assert_close(grad_0.cpu()[0, 0], torch.tensor(0.0), rtol=0.0001, atol=0.0001)
assert_close(grad_1.cpu()[0, 0], torch.tensor(-0.0), rtol=0.0001, atol=0.0001)
