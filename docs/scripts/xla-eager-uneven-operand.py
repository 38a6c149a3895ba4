# torch_xla 2.9.0, 8 CPU devices: In eager mode, an operator on unevenly split tensors can be handed
# a buffer of another size than it was compiled for.
import os
os.environ.update(PJRT_DEVICE='CPU', CPU_NUM_DEVICES='8')
import torch
import torch.nn.functional as F
import torch_xla
import torch_xla.distributed.spmd as xs
from torch.testing import assert_close

torch_xla.runtime.use_spmd()
t = torch.arange(5624, 10349)
t2 = (t ** 2 * 7919 % 1000003 * 104729 % 10007).argsort(stable=True).double() + 0.1
x_0 = ((t2 + 0.152) / 4725 * 2 + -1).to(torch.bfloat16).reshape((1, 5, 7, 135)).to('xla')
mesh = xs.Mesh([0, 1, 2, 3, 4, 5, 6, 7], (8,), ('w',))
xs.mark_sharding(x_0, mesh, (None, None, None, 'w'))
x_0.requires_grad_()
t3 = torch.arange(6956, 8306)
t4 = (t3 ** 2 * 7919 % 1000003 * 104729 % 10007).argsort(stable=True).double() + 0.1
x_1 = ((t4 + 0.188) / 1350 * 2 + -1).to(torch.bfloat16).reshape((1, 5, 2, 135)).to('xla')
xs.mark_sharding(x_1, mesh, (None, None, None, None))
x_1.requires_grad_()
t5 = torch.arange(5180, 6530)
t6 = (t5 ** 2 * 7919 % 1000003 * 104729 % 10007).argsort(stable=True).double() + 0.1
x_2 = ((t6 + 0.14) / 1350 * 2 + -1).to(torch.bfloat16).reshape((1, 5, 2, 135)).to('xla')
xs.mark_sharding(x_2, mesh, (None, None, 'w', None))
x_2.requires_grad_()
def function(a, b, c):
    return F.scaled_dot_product_attention(a, b, c, is_causal=True, scale=2)
result = torch_xla.experimental.eager_mode_context(True)(function)(x_0, x_1, x_2)
t7 = torch.arange(5661, 10386)
t8 = (t7 * 7 + t7 // 16 * 5 + t7 // 49) % 16 + 1
t9 = torch.where(t8 > 8, 8 - t8, t8)
(result * t9.to(torch.bfloat16).reshape((1, 5, 7, 135)).to('xla')).sum().backward()
grad_0 = x_0.grad
grad_1 = x_1.grad
grad_2 = x_2.grad
torch_xla.sync(wait=True)
assert_close(result.cpu()[0, 0, 0, 0], torch.tensor(0.35351562, dtype=torch.bfloat16), rtol=0.1,
    atol=0.1)
assert_close(grad_0.cpu()[0, 0, 0, 0], torch.tensor(0.0, dtype=torch.bfloat16), rtol=0.1, atol=0.1)
assert_close(grad_1.cpu()[0, 0, 0, 0], torch.tensor(8.8125, dtype=torch.bfloat16), rtol=0.1,
    atol=0.1)
assert_close(grad_2.cpu()[0, 0, 0, 0], torch.tensor(-2.453125, dtype=torch.bfloat16), rtol=0.1,
    atol=0.1)
