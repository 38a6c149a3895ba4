# torch_xla 2.9.0, 4 CPU devices: What is computed from the wrapper that `mark_sharding` returns
# adds nothing to the gradient of the annotated tensor.
import os
os.environ.update(PJRT_DEVICE='CPU', CPU_NUM_DEVICES='4')
import torch
import torch_xla
import torch_xla.distributed.spmd as xs
from torch.testing import assert_close

torch_xla.runtime.use_spmd()
tensor = torch.tensor(1.0).to('xla')
tensor.requires_grad_()
mesh = xs.Mesh([0, 1, 2, 3], (4,), ('x',))
t = xs.mark_sharding(tensor, mesh, ()) * 3
t2 = torch.tensor(-6.0)
((t * xs.mark_sharding(t2.to('xla'), mesh, ())).sum() + tensor.sum()).backward()
t3 = tensor.grad
x_grad = getattr(t3, 'global_tensor', t3).cpu()
torch_xla.sync(wait=True)
assert_close(x_grad.cpu(), torch.tensor(-17.0), rtol=0, atol=0)
