# torchax 0.0.6, 4 CPU devices: The lowering of `layer_norm`'s gradient takes other arguments than
# torch passes.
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

t = torch.tensor([[-0.975, 0.275, 0.025, 0.775], [-0.475, 0.525, -0.725, -0.225]])
x_0 = t.to('jax')
mesh2 = mesh_of([0, 1, 2, 3], (2, 2), ('x', 'y'))
x_0.apply_jax_(jax.lax.with_sharding_constraint, sharding(mesh2, ('x', None)))
x_0.requires_grad_()
x_1 = torch.tensor([-0.95, 0.05, -0.45, 0.55]).to('jax')
x_1.apply_jax_(jax.lax.with_sharding_constraint, sharding(mesh2, ('x',)))
x_1.requires_grad_()
x_2 = torch.tensor([-0.95, 0.05, -0.45, 0.55]).to('jax')
x_2.apply_jax_(jax.lax.with_sharding_constraint, sharding(mesh2, ('x',)))
x_2.requires_grad_()
result = F.layer_norm(x_0, (4,))
t2 = torch.tensor([[-6.0, 5.0, -4.0, 3.0], [-2.0, 1.0, 8.0, -7.0]])
(result * t2.to('jax')).sum().backward()
grad_0 = x_0.grad
grad_1 = x_1.grad
grad_2 = x_2.grad
assert_close(result.to('cpu')[0, 0], torch.tensor(-1.5689098), rtol=0.0001, atol=0.0001)
assert_close(grad_0.to('cpu')[0, 0], torch.tensor(0.54285884), rtol=0.0001, atol=0.0001)
assert grad_1 is None
assert grad_2 is None
