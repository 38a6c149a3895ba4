# torch_xla 2.9.0, 4 CPU devices: In eager mode a result already has the compiler's layout, so
# annotating it with another raises. The same code runs in lazy mode.
import os
os.environ.update(PJRT_DEVICE='CPU', CPU_NUM_DEVICES='4')
import torch
import torch_xla
import torch_xla.distributed.spmd as xs
from torch.testing import assert_close

def marked(function, mesh, spec):
    from torch_xla.distributed import spmd
    return lambda x: spmd.mark_sharding_with_gradients(function(x), mesh, spec)

def unchanged(x):
    return x

torch_xla.runtime.use_spmd()
t = torch.tensor([23.1, 8.1, 10.1, 32.1, 24.1, 17.1, 4.1, 11.1, 5.1, 13.1, 3.1, 16.1, 0.1, 30.1,
    26.1, 1.1, 6.1, 12.1, 18.1, 35.1, 9.1, 21.1, 7.1, 34.1, 22.1, 14.1, 2.1, 29.1, 27.1, 19.1,
    20.1, 31.1, 25.1, 15.1, 28.1, 33.1], dtype=torch.float64)
tensor = ((t + 0.175) / 36 * 2 + -1).to(torch.bfloat16).reshape((3, 6, 2)).to('xla')
mesh = xs.Mesh([0, 1, 2, 3], (2, 2), ('x', 'y'))
xs.mark_sharding(tensor, mesh, (None, 1, 0))
tensor.requires_grad_()
t2 = marked(unchanged, mesh, spec=(None, 0, None))
def function(a):
    return t2(a.sin())
result = torch_xla.experimental.eager_mode_context(True)(function)(tensor)
t3 = torch.tensor([[[8.0, -7.0], [6.0, -5.0], [4.0, -4.0], [3.0, -2.0], [1.0, 8.0], [-7.0, 6.0]],
    [[-5.0, 4.0], [-3.0, 2.0], [-6.0, 5.0], [-4.0, 3.0], [-2.0, 1.0], [8.0, -7.0]], [[6.0, -5.0],
    [4.0, -3.0], [2.0, -1.0], [-8.0, 7.0], [3.0, -2.0], [1.0, 8.0]]], dtype=torch.bfloat16)
(result * t3.to('xla')).sum().backward()
grad = tensor.grad
torch_xla.sync(wait=True)
assert_close(result.cpu()[0, 0, 0], torch.tensor(0.2890625, dtype=torch.bfloat16), rtol=0.1,
    atol=0.1)
assert_close(grad.cpu()[0, 0, 0], torch.tensor(7.65625, dtype=torch.bfloat16), rtol=0.1, atol=0.1)
