# torchax 0.0.6, 4 CPU devices: `batch_norm` does not update running statistics in place.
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

t = torch.tensor([[-0.975, 0.275], [0.025, 0.775], [-0.475, 0.525], [-0.725, -0.225]])
x_0 = t.to('jax')
mesh2 = mesh_of([0, 1, 2, 3], (2, 2), ('x', 'y'))
x_0.apply_jax_(jax.lax.with_sharding_constraint, sharding(mesh2, ('x', None)))
x_0.requires_grad_()
x_1 = torch.tensor([-0.9, 0.1]).to('jax')
x_1.apply_jax_(jax.lax.with_sharding_constraint, sharding(mesh2, ('x',)))
x_1.requires_grad_()
x_2 = torch.tensor([0.55, 1.05]).to('jax')
x_2.apply_jax_(jax.lax.with_sharding_constraint, sharding(mesh2, ('x',)))
x_2.requires_grad_()
running_mean = x_1.detach().clone()
running_variance = x_2.detach().clone()
F.batch_norm(x_0.detach(), running_mean, running_variance, training=True, momentum=0.5)
assert_close(running_mean.to('cpu')[0].item(), -0.718749993, rtol=0, atol=1.2e-05)
