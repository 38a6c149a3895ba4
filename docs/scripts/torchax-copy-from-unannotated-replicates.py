# torchax 0.0.6, 4 CPU devices: `copy_` replaces the destination's array, so a source with no
# sharding leaves it with none.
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

dst = torch.tensor([[1.0, -2.0], [3.0, -4.0]]).to('jax')
mesh2 = mesh_of([0, 1, 2, 3], (2, 2), ('x', 'y'))
dst.apply_jax_(jax.lax.with_sharding_constraint, sharding(mesh2, ('x', None)))
src = torch.tensor([[-38.0, 39.0], [-40.0, 41.0]]).to('jax')
dst.copy_(src)
assert_close(torchax.default_env().j2t_copy({s.device.id: s.data for s in dst.jax().addressable_shards}.get(0,
    dst.jax())), torch.tensor([[-38.0, 39.0]]), rtol=0, atol=0)
