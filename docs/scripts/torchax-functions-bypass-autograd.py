# torchax 0.0.6, 4 CPU devices: Indexing, `einsum`, `linear` and `pad` are replaced above autograd,
# so `backward` leaves their operands without a gradient.
import os
os.environ.update(JAX_PLATFORMS='cpu')
import jax
import numpy as np
import torch
import torchax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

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
x_1 = torch.tensor([[0.525, 1.025], [0.775, 1.275]]).to('jax')
x_1.apply_jax_(jax.lax.with_sharding_constraint, sharding(mesh2, ('x', None)))
x_1.requires_grad_()
result = x_0[2:] / x_1
(result * torch.tensor([[-6.0, 5.0], [-4.0, 3.0]]).to('jax')).sum().backward()
grad_0 = x_0.grad
grad_1 = x_1.grad
assert grad_0 is not None
