# torch_xla 2.8.1, 4 CPU devices: An in-place update of a slice of a split dimension can leave zeros
# in the last tile, when the operands' devices are in different orders.
import os
os.environ.update(PJRT_DEVICE='CPU', CPU_NUM_DEVICES='4')
import torch
import torch_xla
import torch_xla.distributed.spmd as xs
from torch.testing import assert_close

torch_xla.runtime.use_spmd()
first = torch.tensor([[[4.0, -3.0]], [[2.0, -1.0]], [[-8.0, 7.0]], [[-6.0, 5.0]]]).to('xla')
mesh = xs.Mesh([2, 3, 1, 0], (4,), ('w',))
xs.mark_sharding(first, mesh, ('w', None, None))
torch_xla.sync(wait=True)
tensor_1 = first[1:]
tensor_2 = first.unsqueeze(0)
tensor_3 = torch.tensor([[[-7.0, 6.0]], [[-5.0, 4.0]], [[-3.0, 2.0]]]).to('xla')
mesh2 = xs.Mesh([1, 0, 2, 3], (1, 1, 2, 2), None)
xs.mark_sharding(tensor_3, mesh2, ((3,), (1, 2), (0,)))
tensor_1.add_(tensor_3)
torch_xla.sync(wait=True)
assert_close(first.cpu(), torch.tensor([[[4.0, -3.0]], [[-5.0, 5.0]], [[-13.0, 11.0]], [[-9.0,
    7.0]]]), rtol=0, atol=0)
