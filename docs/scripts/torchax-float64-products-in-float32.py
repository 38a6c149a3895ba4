# torchax 0.0.6, 4 CPU devices: `mul` rounds a float64 product to float32, and `add` does so with a
# Python float. Gradients and other operators that use them lose the same digits.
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

t = torch.tensor([[-0.95, 0.050000000000000044], [-0.44999999999999996, 0.55]], dtype=torch.float64)
x = t.to('jax')
mesh2 = mesh_of([0, 1, 2, 3], (2, 2), ('x', 'y'))
x.apply_jax_(jax.lax.with_sharding_constraint, sharding(mesh2, ('x', None)))
t2 = torch.tensor([[0.5505, -0.4495], [0.05049999999999999, -0.9495]], dtype=torch.float64)
y = t2.to('jax')
y.apply_jax_(jax.lax.with_sharding_constraint, sharding(mesh2, ('x', None)))
weight = torch.tensor([[-0.796]], dtype=torch.float64).to('jax')
weight.apply_jax_(jax.lax.with_sharding_constraint, sharding(mesh2, (None, None)))
result = x * y + x
assert_close(torchax.default_env().j2t_copy({s.device.id: s.data for s in result.jax().addressable_shards}.get(0,
    result.jax()))[0, 0].item(), -1.472975, rtol=0, atol=1.8e-12)
