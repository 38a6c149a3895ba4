# torchax 0.0.6, 4 CPU devices: Splitting a tensor that has no elements trips an assertion in JAX,
# since XLA replicates it.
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

x = torch.empty((0,), dtype=torch.float32).to('jax')
mesh2 = mesh_of([0, 1, 2, 3], (2, 2), ('x', 'y'))
x.apply_jax_(jax.lax.with_sharding_constraint, sharding(mesh2, ('x',)))
assert_close(x.to('cpu'), torch.empty((0,), dtype=torch.float32), rtol=0, atol=0)
