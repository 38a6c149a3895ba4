# torchax 0.0.6, 4 CPU devices: The gradient of `max_pool2d` goes to other elements than the
# largest.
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

t = torch.tensor([[[[-0.50277776, -1.0583333, -0.64166665], [-1.1138889, -0.61388886, -1.475],
    [-0.78055555, -1.0305556, -1.0861111]], [[-0.69722223, -1.3083333, -1.1416667], [-0.89166665,
    -1.225, -1.4472222], [-0.75277776, -0.725, -0.8361111]]], [[[-0.86388886, -1.3638889,
    -1.3916667], [-0.55833334, -1.0027778, -0.94722223], [-0.80833334, -1.1694444, -1.3361111]],
    [[-0.975, -0.66944444, -1.4194444], [-0.91944444, -1.1972222, -0.53055555], [-0.5861111,
    -1.2805556, -1.2527778]]]])
x_0 = t.to('jax')
mesh2 = mesh_of([0, 1, 2, 3], (2, 2), ('x', 'y'))
x_0.apply_jax_(jax.lax.with_sharding_constraint, sharding(mesh2, ('x', None, None, None)))
x_0.requires_grad_()
result = F.max_pool2d(x_0, 3, stride=1, padding=0, dilation=1, ceil_mode=True, return_indices=False)
(result * torch.tensor([[[[-6.0]], [[5.0]]], [[[-4.0]], [[3.0]]]]).to('jax')).sum().backward()
grad_0 = x_0.grad
assert_close(grad_0.to('cpu')[0, 0, 0, 1].item(), 0.0, rtol=0, atol=1.3e-35)
