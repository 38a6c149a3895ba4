# torchax 0.0.6, 4 CPU devices: JAX takes a mesh that leaves devices out, or that lists one twice.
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

tensor = torch.tensor([[1.0, -2.0], [3.0, -4.0]]).to('jax')
valid = torch.tensor([[1.0, -2.0], [3.0, -4.0]]).to('jax')
mesh2 = mesh_of([0, 1, 2, 3], (2, 2), ('x', 'y'))
valid.apply_jax_(jax.lax.with_sharding_constraint, sharding(mesh2, ('x', None)))
try:
    mesh3 = mesh_of([0, 1, 2, 0], (2, 2), ('x', 'y'))
    tensor.apply_jax_(jax.lax.with_sharding_constraint, sharding(mesh3, (None, None)))
except BaseException:
    pass
else:
    raise AssertionError('this should have been refused')
