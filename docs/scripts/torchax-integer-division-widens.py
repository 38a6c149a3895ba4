# torchax 0.0.6, 4 CPU devices: Dividing narrower integers by a Python number with a rounding mode,
# or taking `fmod`, gives int64.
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

t = torch.tensor([[16777217, -16785136], [16793055, -16800974]], dtype=torch.int32)
x_0 = t.to('jax')
mesh2 = mesh_of([0, 1, 2, 3], (2, 2), ('x', 'y'))
x_0.apply_jax_(jax.lax.with_sharding_constraint, sharding(mesh2, ('x', None)))
t2 = torch.tensor([[16777217, -16785136], [16793055, -16800974]], dtype=torch.int32)
x_1 = t2.to('jax')
x_1.apply_jax_(jax.lax.with_sharding_constraint, sharding(mesh2, ('x', None)))
bitwise_and = torch.bitwise_and(x_0, x_1)
bitwise_or = torch.bitwise_or(x_0, x_1)
bitwise_xor = torch.bitwise_xor(x_0, x_1)
maximum = torch.maximum(x_0, x_1)
abs2 = torch.abs(x_0)
bitwise_not = torch.bitwise_not(x_0)
floor_division = torch.div(x_0, -3, rounding_mode='floor')
truncating_division = torch.div(x_0, -3, rounding_mode='trunc')
remainder = x_0 % -3
fmod = torch.fmod(x_0, -3)
right_shift = x_0.__rshift__(2)
assert floor_division.dtype == torch.int32
