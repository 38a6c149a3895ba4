# torch_xla 2.9.0, 4 CPU devices: A snapshot keeps a host tensor itself, not a copy, so later
# updates change what an asynchronous save writes.
import os
os.environ.update(PJRT_DEVICE='CPU', CPU_NUM_DEVICES='4')
import torch
import torch_xla
import torch_xla.experimental.distributed_checkpoint as xc
from torch.testing import assert_close

torch_xla.runtime.use_spmd()
x = torch.tensor([1.0, -2.0, 3.0, -4.0])
with torch.no_grad():
    x.add_(3)
torch_xla.sync(wait=True)
snapshot = xc._helpers._sharded_cpu_state_dict({'x': x})
with torch.no_grad():
    x.add_(3)
torch_xla.sync(wait=True)
torch_xla.sync(wait=True)
assert_close(snapshot['x'], torch.tensor([4.0, 1.0, 6.0, -1.0]), rtol=0, atol=0)
