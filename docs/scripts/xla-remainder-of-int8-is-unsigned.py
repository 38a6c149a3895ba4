# torch_xla 2.9.0, 4 CPU devices: The remainder of an int8 tensor and a number comes back as uint8.
import os
os.environ.update(PJRT_DEVICE='CPU', CPU_NUM_DEVICES='4')
import torch
import torch_xla
import torch_xla.distributed.spmd as xs
from torch.testing import assert_close

torch_xla.runtime.use_spmd()
t = torch.tensor([[65, -79], [93, -76], [90, -73], [87, -70], [84, -67], [81, -95], [78, -92], [75,
    -89]], dtype=torch.int8)
x_0 = t.to('xla')
mesh = xs.Mesh([0, 1, 2, 3], (4,), ('x',))
xs.mark_sharding(x_0, mesh, ('x', None))
t2 = torch.tensor([[65, -79], [93, -76], [90, -73], [87, -70], [84, -67], [81, -95], [78, -92],
    [75, -89]], dtype=torch.int8)
x_1 = t2.to('xla')
xs.mark_sharding(x_1, mesh, (None, None))
bitwise_and = torch.bitwise_and(x_0, x_1)
bitwise_or = torch.bitwise_or(x_0, x_1)
bitwise_xor = torch.bitwise_xor(x_0, x_1)
maximum = torch.maximum(x_0, x_1)
abs2 = torch.abs(x_0)
bitwise_not = torch.bitwise_not(x_0)
floor_division = torch.div(x_0, 7, rounding_mode='floor')
truncating_division = torch.div(x_0, 7, rounding_mode='trunc')
remainder = x_0 % 7
fmod = torch.fmod(x_0, 7)
right_shift = x_0.__rshift__(2)
torch_xla.sync(wait=True)
assert_close(xs.xla_sharding.wrap_as_sharded_tensor(remainder).local_shards[0].unpadded_data,
    torch.tensor([[2, 5], [2, 1]], dtype=torch.int8))
