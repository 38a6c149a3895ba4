# torchax 0.0.6, 4 CPU devices: `copy_` gives the destination its source's shape, in place of
# broadcasting.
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

dst = torch.tensor([[1.0, -2.0], [3.0, -4.0]]).to('jax')
mesh2 = mesh_of([0, 1, 2, 3], (2, 2), ('x', 'y'))
dst.apply_jax_(jax.lax.with_sharding_constraint, sharding(mesh2, ('x', None)))
src = torch.tensor([1.0, -2.0]).to('jax')
src.apply_jax_(jax.lax.with_sharding_constraint, sharding(mesh2, ('x',)))
dst.copy_(src)
assert dst.shape == (2, 2)
