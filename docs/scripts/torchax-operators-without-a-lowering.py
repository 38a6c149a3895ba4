# torchax 0.0.6, 4 CPU devices: The gradients of convolutions, `avg_pool2d`, bilinear `interpolate`
# and `max`, and the optimizers' `foreach` forms, need operators that torchax lacks.
import os
os.environ.update(JAX_PLATFORMS='cpu')
import jax
import numpy as np
import torch
import torch.nn.functional as F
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

x_0 = (torch.arange(32) / 32 + 0.5).reshape((2, 1, 4, 4)).to('jax')
mesh2 = mesh_of([0, 1, 2, 3], (2, 2), ('x', 'y'))
x_0.apply_jax_(jax.lax.with_sharding_constraint, sharding(mesh2, ('x', None, None, None)))
x_0.requires_grad_()
result = F.avg_pool2d(x_0, kernel_size=2, stride=2, padding=0, count_include_pad=False)
t = torch.tensor([[[[-6.0, 5.0], [-4.0, 3.0]]], [[[-2.0, 1.0], [8.0, -7.0]]]])
(result * t.to('jax')).sum().backward()
grad_0 = x_0.grad
assert_close(result.to('cpu')[0, 0, 0, 0], torch.tensor(0.578125), rtol=0.0001, atol=0.0001)
assert_close(grad_0.to('cpu')[0, 0, 0, 0], torch.tensor(-1.5), rtol=0.0001, atol=0.0001)
