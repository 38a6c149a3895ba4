# torchax 0.0.6, 4 CPU devices: JAX takes a mesh that has one name for two axes, and sharding over
# it ends in a segmentation fault.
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

t = torch.tensor([[-9.0, 10.0, -11.0, 12.0], [-13.0, 14.0, -15.0, 16.0], [-17.0, 18.0, -19.0,
    20.0]], dtype=torch.bfloat16)
tensor = t.to('jax')
t2 = torch.tensor([[-9.0, 10.0, -11.0, 12.0], [-13.0, 14.0, -15.0, 16.0], [-17.0, 18.0, -19.0,
    20.0]], dtype=torch.bfloat16)
valid = t2.to('jax')
mesh2 = mesh_of([0, 1, 2, 3], (2, 2), ('w', 'z'))
valid.apply_jax_(jax.lax.with_sharding_constraint, sharding(mesh2, (None, 0)))
try:
    mesh3 = mesh_of([0, 1, 2, 3], (2, 2), ('x', 'x'))
    tensor.apply_jax_(jax.lax.with_sharding_constraint, sharding(mesh3, (None, None)))
except BaseException:
    pass
else:
    raise AssertionError('this should have been refused')
assert_close(valid.to('cpu')[0, 0], torch.tensor(-9.0, dtype=torch.bfloat16), rtol=0, atol=0)
