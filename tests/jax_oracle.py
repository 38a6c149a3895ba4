"""Asks JAX about shardings: JSON cases on standard input, JSON answers on standard output."""

import json
import sys

import jax
import numpy as np
from jax._src.lib import xla_client
from jax.sharding import Mesh, NamedSharding, PartitionSpec


def grid(sharding):
    if sharding.is_replicated() or sharding.num_devices() == 1:
        return None
    return {
        "tiles": list(sharding.tile_assignment_dimensions()),
        "devices": list(sharding.tile_assignment_devices()),
        "partial": sharding.replicate_on_last_tile_dim(),
    }


def answer(mesh_shape, device_ids, axes, shape, label):
    devices = np.array(jax.devices())[device_ids].reshape(mesh_shape)
    mesh = Mesh(devices, [f"axis{axis}" for axis in range(len(mesh_shape))])
    spec = PartitionSpec(*(tuple(f"axis{axis}" for axis in group) or None for group in axes))
    sharding = NamedSharding(mesh, spec)
    indices = {
        device.id: [span.indices(size)[:2] for span, size in zip(index, shape, strict=True)]
        for device, index in sharding.devices_indices_map(tuple(shape)).items()
    }
    own = sharding._to_xla_hlo_sharding(len(shape))
    return {
        "indices": [indices[device] for device in sorted(indices)],
        "label": str(own),
        "grid": grid(own),
        "our_grid": grid(xla_client.HloSharding.from_string(label)),
    }


if __name__ == "__main__":
    json.dump([answer(**case) for case in json.load(sys.stdin)], sys.stdout)
