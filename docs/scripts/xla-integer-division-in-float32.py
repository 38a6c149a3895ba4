# torch_xla 2.9.0, 4 CPU devices: `torch.div` of integers with a `rounding_mode` divides in float32,
# so quotients of large integers are wrong, sharded or not.
import os
os.environ.update(PJRT_DEVICE='CPU', CPU_NUM_DEVICES='4')
import torch
import torch_xla
import torch_xla.distributed.spmd as xs
from torch.testing import assert_close

torch_xla.runtime.use_spmd()
t = torch.arange(0, 16)
t2 = t * 7919 % 4503599627370495
x_0 = ((t2 + 9007199254740992 + 1) * (1 - t % 2 * 2)).reshape((8, 2)).to('xla')
mesh = xs.Mesh([0, 1, 2, 3], (4,), ('x',))
xs.mark_sharding(x_0, mesh, ('x', None))
t3 = torch.arange(0, 16)
t4 = t3 * 7919 % 4503599627370495
x_1 = ((t4 + 9007199254740992 + 1) * (1 - t3 % 2 * 2)).reshape((8, 2)).to('xla')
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
assert_close(floor_division.cpu()[0, 0], torch.tensor(1286742750677284))
