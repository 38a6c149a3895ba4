# torchax 0.0.6, 4 CPU devices: `cumsum` keeps its running sum in 16 bits, so a long one stops
# growing.
import os
os.environ.update(JAX_PLATFORMS='cpu')
import jax
import numpy as np
import torch
import torchax
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from torch.testing import assert_close

jax.config.update("jax_num_cpu_devices", 4)
torchax.enable_accuracy_mode()
torchax.enable_globally()

def mesh_of(ids, shape, names):
    return Mesh(np.take(jax.devices(), ids).reshape(shape), names or (*"abcd"[: len(shape)],))

def sharding(mesh, spec):
    by_index = dict(enumerate(mesh.axis_names))
    return NamedSharding(mesh, PartitionSpec(*jax.tree.map(lambda a: by_index.get(a, a), spec)))

x_0 = (torch.arange(4092) / 4092 + 0.5).to(torch.bfloat16).reshape((2, 2046)).to('jax')
mesh2 = mesh_of([0, 1, 2, 3], (2, 2), ('x', 'y'))
x_0.apply_jax_(jax.lax.with_sharding_constraint, sharding(mesh2, ('y', 'x')))
x_0.requires_grad_()
result = torch.cumsum(x_0, dim=1)
t = torch.arange(37, 4129)
t2 = (t * 7 + t // 16 * 5 + t // 49) % 16 + 1
t3 = torch.where(t2 > 8, 8 - t2, t2)
(result * t3.to(torch.bfloat16).reshape((2, 2046)).to('jax')).sum().backward()
grad_0 = x_0.grad
assert_close(result.to('cpu')[0, 1019].item(), 637.0, rtol=0, atol=11)
