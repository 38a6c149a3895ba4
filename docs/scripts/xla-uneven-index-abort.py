# torch_xla 2.9.0, 4 CPU devices: The partitioner aborts the process when it pads the 64-bit indices
# of a scatter, as the backward passes of indexing, `sort`, `topk` and `max` need under uneven
# splits.
import os
os.environ.update(PJRT_DEVICE='CPU', CPU_NUM_DEVICES='4')
import torch
import torch_xla
import torch_xla.distributed.spmd as xs
from torch.testing import assert_close

torch_xla.runtime.use_spmd()
t = torch.tensor([[0.5, 0.6111111, 0.7222222], [0.8333334, 0.9444444, 1.0555556], [1.1666667,
    1.2777778, 1.3888888]])
x_0 = t.to('xla')
mesh = xs.Mesh([0, 1, 2, 3], (4,), ('x',))
xs.mark_sharding(x_0, mesh, ('x', None))
x_0.requires_grad_()
x_1 = torch.tensor([1, 8, 15]).to('xla')
xs.mark_sharding(x_1, mesh, ('x',))
result = x_0.index_select(1, x_1 % 3)
t2 = torch.tensor([[-6.0, 5.0, -4.0], [3.0, -2.0, 1.0], [8.0, -7.0, 6.0]])
(result * t2.to('xla')).sum().backward()
grad_0 = x_0.grad
torch_xla.sync(wait=True)
assert_close(result.cpu()[0, 0], torch.tensor(0.6111111), rtol=0.0001, atol=0.0001)
assert_close(grad_0.cpu()[0, 0], torch.tensor(-4.0), rtol=0.0001, atol=0.0001)
