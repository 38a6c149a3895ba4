"""torchax: torch's operators on JAX arrays. Its CPU devices can span hosts.

It has no process group, no distributed checkpoints and no DTensor methods, so those are left out.
"""

import functools
import importlib
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from spmd_conformance import hardware
from spmd_conformance.backends import torchax_script
from spmd_conformance.backends.protocol import Backend, Devices, Hosts, Setup
from spmd_conformance.backends.readings import Reading, reading_of, shard_of, unsplit_reading
from spmd_conformance.backends.xla import EMULATION_FLAGS
from spmd_conformance.cases.types import MeshCase, Placements, Spec
from spmd_conformance.spec.profiles import GSPMD


class TorchaxBackend(Backend):
    profile = GSPMD
    packages = ("torchax", "jax", "jaxlib", "torch", "libtpu")
    family = "torchax"
    modes_share_workers = True
    spans_hosts = True
    # JAX refuses uneven shards, and sharding changes a tensor in place.
    without = ("uneven", "wrapper")

    def __init__(self, device_type: str, options: Mapping[str, str]) -> None:
        super().__init__(device_type, options)
        os.environ["JAX_PLATFORMS"] = device_type.lower()
        if device_type == "CPU":
            # Each operator is compiled alone, and that takes most of a run's time.
            os.environ["XLA_FLAGS"] = f"{EMULATION_FLAGS} {os.environ.get('XLA_FLAGS', '')}"
        else:
            hardware.claim(device_type)
            self.precision = "float32"
        self.jax: Any = importlib.import_module("jax")
        self.torchax: Any = importlib.import_module("torchax")

    def preload(self) -> None:
        for name in ("torchax.ops.jaten", "torchax.ops.jtorch", "torchax.decompositions"):
            importlib.import_module(name)

    def script_source(self) -> Mapping[str, str]:
        return torchax_script.source(self.device_type.lower())

    def start(self, setup: Setup) -> Devices:
        jax, emulated = self.jax, self.device_type == "CPU"
        if emulated:
            jax.config.update("jax_num_cpu_devices", (setup.devices or 1) // setup.hosts.count)
        if setup.hosts.count > 1:
            self._join(setup.hosts)
        self.torchax.enable_accuracy_mode()  # Or it narrows 64 bits to 32, and rounds products.
        self.torchax.enable_globally()
        self._environment = self.torchax.default_env()
        self._devices = dict(enumerate(jax.devices()))
        self._ordinals = {device: ordinal for ordinal, device in self._devices.items()}
        kind = jax.default_backend().upper()
        names = tuple(f"{kind}:{ordinal}" for ordinal in self._devices)
        return Devices(kind, names, emulated, os.environ.get("XLA_FLAGS", ""))

    def _join(self, hosts: Hosts) -> None:
        first = hosts.first_address
        coordinator = f"[{first}]:{hosts.port}" if ":" in first else f"{first}:{hosts.port}"
        self.jax.distributed.initialize(
            coordinator,
            hosts.count,
            hosts.index,
            cluster_detection_method="deactivate",
            coordinator_bind_address=coordinator,
        )
        # JAX has no setting for gloo's address, and would take that of the host's name.
        native: Any = importlib.import_module("jaxlib._jax")
        native.make_gloo_tcp_collectives = functools.partial(
            native.make_gloo_tcp_collectives, hostname=hosts.address
        )

    def _sharding(self, mesh: MeshCase, spec: Spec) -> Any:
        """JAX knows axes by name only."""
        names = mesh.names or tuple(f"axis{index}" for index in range(len(mesh.shape)))
        by_index = dict(enumerate(names))

        def named(entry: Any) -> Any:
            if isinstance(entry, tuple):
                return tuple(map(named, entry))
            return by_index[entry] if isinstance(entry, int) else entry

        grid = np.reshape([self._devices[ordinal] for ordinal in mesh.devices], mesh.shape)
        kinds = self.jax.sharding
        return kinds.NamedSharding(kinds.Mesh(grid, names), kinds.PartitionSpec(*named(spec)))

    def to_device(self, host: Tensor) -> Tensor:
        return host.to("jax")

    def shard(self, tensor: Any, mesh: MeshCase, spec: Spec) -> Tensor:
        tensor.shard_(self._sharding(mesh, spec))
        return tensor

    def from_local(
        self, tiles: Sequence[Tensor], mesh: MeshCase, placements: Placements, shape: Sequence[int]
    ) -> Tensor:
        axes = [tuple(a for a, dim in enumerate(placements) if dim == d) for d in range(len(shape))]
        sharding = self._sharding(mesh, tuple(axes))
        parts = [
            self.jax.device_put(self._environment.t2j_copy(tiles[self._ordinals[device]]), device)
            for device in self.jax.local_devices()
        ]
        array = self.jax.make_array_from_single_device_arrays(tuple(shape), sharding, parts)
        return self._environment.j2t_iso(array)

    def read(self, tensor: Any) -> Reading:
        if tensor.device.type == "cpu":
            return unsplit_reading(tensor)
        array, label, on_host = tensor.jax(), self.label(tensor), self._environment.j2t_copy
        if not label:  # JAX hands it to whichever device needs it.
            own = [self._ordinals[device] for device in self.jax.local_devices()]
            return unsplit_reading(on_host(array), own)
        shards = [
            shard_of(
                self._ordinals[shard.device],
                [slice(*s.indices(n)) for s, n in zip(shard.index, array.shape, strict=True)],
                shard.replica_id,
                on_host(shard.data),
            )
            for shard in array.addressable_shards
        ]
        return reading_of(tensor, shards, label)

    def label(self, tensor: Any) -> str:
        array = tensor.jax()
        if not array.committed:
            return ""
        # JAX's own text numbers the devices by their place in the mesh.
        order = [self._ordinals[device] for device in array.sharding._device_assignment]
        hlo = array.sharding._to_xla_hlo_sharding(array.ndim)
        if hlo.is_replicated():
            tiles, shared = [*[1] * array.ndim, len(order)], True
        else:
            tiles, shared = hlo.tile_assignment_dimensions(), hlo.replicate_on_last_tile_dim()
            order = [order[place] for place in hlo.tile_assignment_devices()]
        listed = f"[{','.join(map(str, tiles))}]{','.join(map(str, order))}"
        return f"{{devices={listed}{' last_tile_dim_replicate' * shared}}}"

    def to_host(self, tensor: Any) -> Tensor:
        if tensor.device.type != "cpu" and not tensor.jax().is_fully_addressable:
            # Between hosts, JAX gathers only what it is told to.
            gather = importlib.import_module("jax.experimental.multihost_utils").process_allgather
            return self._environment.j2t_copy(self.jax.numpy.asarray(gather(tensor.jax(), True)))
        return tensor.to("cpu")
