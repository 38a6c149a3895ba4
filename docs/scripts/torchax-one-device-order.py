# torchax 0.0.6, 4 CPU devices: JAX computes only with operands whose meshes list the devices in the
# same order.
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

first = torch.tensor([1.0, 8.0]).to('jax')
mesh2 = mesh_of([0, 1, 2, 3], (2, 2), ('x', 'y'))
first.apply_jax_(jax.lax.with_sharding_constraint, sharding(mesh2, ('x',)))
tensor_1 = torch.tensor([1.0, 8.0]).to('jax')
mesh3 = mesh_of([1, 0, 2, 3], (2, 2), ('x', 'y'))
tensor_1.apply_jax_(jax.lax.with_sharding_constraint, sharding(mesh3, ('x',)))
tensor_1.add_(first)
assert_close(first.to('cpu'), torch.tensor([1.0, 8.0]), rtol=0, atol=0)
assert_close(tensor_1.to('cpu'), torch.tensor([2.0, 16.0]), rtol=0, atol=0)
