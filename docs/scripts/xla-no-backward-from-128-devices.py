# torch_xla 2.9.0, 128 CPU devices: With 128 or more devices in one process, a backward pass fails
# an internal assertion, because torch counts devices in 8 bits.
import os
os.environ.update(PJRT_DEVICE='CPU', CPU_NUM_DEVICES='128')
import torch
import torch_xla
from torch.testing import assert_close

torch_xla.runtime.use_spmd()
tensor = torch.tensor(1.0).to('xla')
tensor.requires_grad_()
(tensor * tensor * torch.tensor(-6.0).to('xla')).sum().backward()
x_grad = tensor.grad
torch_xla.sync(wait=True)
assert_close(x_grad.cpu(), torch.tensor(-12.0), rtol=0, atol=0)
