"""torchax's calls, as a script spells them."""

_IMPORTS = """\
import jax
import numpy as np
import torch
import torchax
from jax.sharding import Mesh, NamedSharding, PartitionSpec"""

# JAX knows a mesh's axes by name only.
_START = """\
torchax.enable_accuracy_mode()
torchax.enable_globally()

def mesh_of(ids, shape, names):
    return Mesh(np.take(jax.devices(), ids).reshape(shape), names or (*"abcd"[: len(shape)],))

def sharding(mesh, spec):
    by_index = dict(enumerate(mesh.axis_names))
    return NamedSharding(mesh, PartitionSpec(*jax.tree.map(lambda a: by_index.get(a, a), spec)))

$body"""

_FROM_LOCAL = """\
parts = list(map(jax.device_put, torchax.default_env().t2j_copy($tiles), jax.devices()))
array = jax.make_array_from_single_device_arrays($shape, sharding($mesh, (0,)), parts)
torchax.default_env().j2t_iso(array)"""

# A tensor that is not annotated has one shard, which any device may take.
_HELD = (
    "torchax.default_env().j2t_copy("
    "{s.device.id: s.data for s in $tensor.jax().addressable_shards}.get($device, $tensor.jax()))"
)


def source(platform: str) -> dict[str, str]:
    variables = f"JAX_PLATFORMS={platform!r}"
    count = 'jax.config.update("jax_num_cpu_devices", $devices)\n' * (platform == "cpu")
    return {
        "preamble": f"import os\nos.environ.update({variables})\n{_IMPORTS}",
        "spmd": count + _START,
        "mesh": "mesh_of($ids, $shape, $names)",
        "to_device": "$host.to('jax')",
        # What `shard_` does, which returns nothing.
        "shard": "$tensor.apply_jax_(jax.lax.with_sharding_constraint, sharding($mesh, $spec))",
        "from_local": _FROM_LOCAL,
        "sync": "",
        "to_host": "$tensor.to('cpu')",
        "held": _HELD,
    }
