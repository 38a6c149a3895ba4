"""torch_xla. Its entry points are looked up when called, so a patch to any of them is seen."""

import contextlib
import importlib
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from spmd_conformance.backends import xla_script
from spmd_conformance.backends.protocol import (
    Devices,
    RankFunction,
    Setup,
    State,
    Unsupported,
)
from spmd_conformance.backends.readings import (
    Reading,
    Shard,
    dtype_name,
    everything,
    reading_of,
    shard_of,
    unsplit_reading,
)
from spmd_conformance.backends.rendezvous import choose_interface, store_of
from spmd_conformance.backends.xla_programs import XlaPrograms
from spmd_conformance.cases.types import MeshCase, Placements, Spec
from spmd_conformance.spec.profiles import GSPMD

# These only make LLVM's code generation cheaper. The HLO passes, sharding among them, are as usual.
EMULATION_FLAGS = "--xla_backend_optimization_level=0 --xla_cpu_parallel_codegen_split_count=1"
# This halves it again, but a build that does not know a flag aborts.
_OLD_EMITTERS_FLAG, _BUILDS_WITH_OLD_EMITTERS = (
    "--xla_cpu_use_fusion_emitters=false",
    ("2.8.1", "2.9.0"),
)


class XlaBackend(XlaPrograms):
    profile = GSPMD
    # Eager mode and CPU fallbacks execute outside `sync`.
    fatal_errors = ("Executable expected parameter", "of a replicated computation")
    packages = ("torch_xla", "torch", "jax", "flax", "libtpu")
    family = "xla"
    pjrt_device: str | None = None
    """The value of PJRT_DEVICE, if that is not the device type."""

    def __init__(self, device_type: str, options: Mapping[str, str]) -> None:
        super().__init__(device_type, options)
        # torch_xla reads these as it is imported, and guesses a device if none is named.
        os.environ["PJRT_DEVICE"] = self.pjrt_device or device_type
        os.environ.pop("XLA_USE_SPMD", None)
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
        if self.device_type == "CPU":
            os.environ["JAX_PLATFORMS"] = "cpu"
            os.environ["XLA_FLAGS"] = f"{EMULATION_FLAGS} {os.environ.get('XLA_FLAGS', '')}"
        else:
            from spmd_conformance.backends.xla_hardware import Chips

            self._chips = Chips(device_type)
            self.spans_hosts = True  # Its CPU client cannot join that of another process.
        import torch_xla.core.xla_model
        import torch_xla.distributed.spmd
        import torch_xla.experimental.distributed_checkpoint
        import torch_xla.experimental.scan_layers

        if device_type == "CPU" and torch_xla.__version__ in _BUILDS_WITH_OLD_EMITTERS:
            os.environ["XLA_FLAGS"] = f"{_OLD_EMITTERS_FLAG} {os.environ['XLA_FLAGS']}"
        self.xla = torch_xla
        self.xs = torch_xla.distributed.spmd
        self.checkpoint = torch_xla.experimental.distributed_checkpoint
        self._meshes: dict[MeshCase, Any] = {}
        self._execution_failed = False
        if self.device_type != "CPU":
            self._chips.configure(torch_xla)
            if self.precision == "float64":  # Neuron narrows it, and TPUs build it from float32.
                self.precision = "float32"

    def preload(self) -> None:
        # From 2.9 on, the first `mark_sharding` of each process would import this, for a second.
        if self.device_type == "CPU" and hasattr(self.xs.xla_sharding, "maybe_get_torchax"):
            with contextlib.suppress(ImportError):
                importlib.import_module("torchax.interop")

    def script_source(self) -> Mapping[str, str]:
        return xla_script.source(os.environ["PJRT_DEVICE"], bool(self.patches))

    def rank_processes(self, devices: int) -> int:
        return 1 if self.device_type == "CPU" else self._chips.processes(self.xla, devices)

    def start(self, setup: Setup) -> Devices:
        if self.device_type != "CPU":
            return self._start_hardware(setup)
        os.environ["CPU_NUM_DEVICES"] = str(setup.devices)
        if setup.mode == "ranks":
            from spmd_conformance.backends.xla_threads import RankThreads

            self._ranks: Any = RankThreads(setup.devices or 1)
        else:
            self.xla.runtime.use_spmd()  # After any use of the device, this ends in SIGSEGV.
        return _devices(self.xla._XLAC._xla_get_all_runtime_devices(), emulated=True)

    def _start_hardware(self, setup: Setup) -> Devices:
        self._chips.take(self.xla, setup)
        if setup.mode == "ranks":
            from spmd_conformance.backends.xla_launch import start_ranks

            here = (setup.devices or 1) // setup.hosts.count
            self._ranks = start_ranks(setup, self.rank_processes(here))
        else:
            self.xla.runtime.use_spmd()
            self._chips.check_hosts(self.xla, setup.hosts.count)
        return _devices(self.xla._XLAC._xla_get_all_runtime_devices(), emulated=False)

    def reset(self) -> None:
        if self._execution_failed:
            raise RuntimeError("after a failed execution, the next one can wait for ever")
        if self.setup.mode == "spmd":
            # A sync runs every live tensor's graph, so one case's leftovers would join the next.
            self.xla._XLAC._clear_pending_irs(str(self.xla.device()))
            self.xla.core.xla_model.wait_device_ops()
        elif self.device_type != "CPU":
            self._ranks.check_alive()

    def mesh(self, case: MeshCase) -> Any:
        if case not in self._meshes:
            self._meshes[case] = self.xs.Mesh(list(case.devices), case.shape, case.names)
        return self._meshes[case]

    def to_device(self, host: Tensor) -> Tensor:
        return host.to(self.xla.device())

    def shard(self, tensor: Tensor, mesh: MeshCase, spec: Spec) -> Tensor:
        return self.xs.mark_sharding(tensor, self.mesh(mesh), spec)

    def from_local(
        self, tiles: Sequence[Tensor], mesh: MeshCase, placements: Placements, shape: Sequence[int]
    ) -> Tensor:
        if tuple(placements) != (0,) or list(mesh.devices) != sorted(mesh.devices):
            raise Unsupported("torch_xla loads by host only a batch that is split over all devices")
        # As MpDeviceLoader sends each host's part of a batch.
        rows = torch.cat([tiles[device] for device in self._own_devices()])
        spec = (0, *[None] * (len(shape) - 1))
        sharding = self.xs.ShardingSpec(self.mesh(mesh), spec, minibatch=True)
        return self.xla.core.xla_model.send_cpu_data_to_device(rows, self.xla.device(), sharding)[0]

    def constrain(self, tensor: Tensor, mesh: MeshCase, spec: Spec) -> Tensor:
        return self.xs.mark_sharding_with_gradients(tensor, self.mesh(mesh), spec)

    def clear_sharding(self, tensor: Tensor) -> Tensor:
        return self.xs.clear_sharding(tensor)

    def sync(self) -> None:
        try:
            self.xla.sync()
            self.xla.core.xla_model.wait_device_ops()  # Or reading shards races with execution.
        except Exception:
            self._execution_failed = True
            raise

    def _wrapper(self, tensor: Tensor) -> Any:
        return self.xs.xla_sharding.wrap_as_sharded_tensor(tensor)

    def read(self, tensor: Tensor) -> Reading:
        if tensor.device.type != "xla":
            return unsplit_reading(tensor)
        self.sync()
        wrapper = self._wrapper(tensor)
        label = wrapper.sharding_spec
        if not label:
            return unsplit_reading(wrapper.global_tensor.cpu(), self._own_devices())
        return reading_of(tensor, _shards(wrapper.local_shards, tensor.shape), label)

    def _own_devices(self) -> list[int]:
        return sorted(map(_ordinal, self.xla._XLAC._xla_get_runtime_devices()))

    def label(self, tensor: Tensor) -> str:
        return self._wrapper(tensor).sharding_spec

    def to_host(self, tensor: Tensor) -> Tensor:
        host = tensor.cpu()
        return getattr(host, "global_tensor", host)  # A wrapper wraps even its host copy.

    def placements(self, tensor: Any) -> Placements:
        return tuple(
            placement.dim if placement.is_shard() else None for placement in tensor.placements
        )

    def redistribute(self, tensor: Any, mesh: MeshCase, placements: Placements) -> Tensor:
        from torch.distributed.tensor import Replicate, Shard

        wanted = [Shard(dim) if isinstance(dim, int) else Replicate() for dim in placements]
        return tensor.redistribute(self.mesh(mesh), wanted)

    def full_tensor(self, tensor: Any) -> Tensor:
        return self.to_host(tensor.full_tensor())

    def to_local(self, tensor: Tensor) -> Tensor:
        return self._wrapper(tensor).to_local()

    def on_every_rank(self, function: RankFunction) -> dict[int, dict[str, Tensor]]:
        return self._ranks.run(function)

    def scan(self, body: Callable[[Any, Any], Any], init: Any, xs: Any) -> tuple[Any, Any]:
        return self.xla.experimental.scan.scan(body, init, xs)

    def scan_layers(self, layers: Sequence[torch.nn.Module], value: Tensor) -> Tensor:
        return self.xla.experimental.scan_layers.scan_layers(layers, value)

    def snapshot(self, state: State) -> State:
        self.sync()  # As CheckpointManager does before it takes one.
        return self.checkpoint._helpers._sharded_cpu_state_dict(state)

    def read_snapshot(self, leaf: Any) -> Reading | None:
        if not isinstance(leaf, self.checkpoint._helpers._CpuShards):
            return None
        if any(shard.data.device.type != "cpu" for shard in leaf.shards):
            raise TypeError("the snapshot holds a shard that is not on the CPU")
        shards = tuple(_shards(leaf.shards, leaf.global_shape))
        return Reading(tuple(leaf.global_shape), dtype_name(leaf.shards[0].data.dtype), shards, "")

    def _group_of_hosts(self) -> Any:
        """Hosts agree on a checkpoint's plan over gloo, as torch_xla's guide has them do."""
        if not dist.is_initialized():
            hosts, store = self.setup.hosts, store_of(self.setup)
            choose_interface(self.setup, "GLOO_SOCKET_IFNAME")
            dist.init_process_group("gloo", store=store, rank=hosts.index, world_size=hosts.count)
        return dist.group.WORLD

    def _with_whom(self) -> dict[str, Any]:
        alone = self.setup.hosts.count == 1
        return {"no_dist": True} if alone else {"process_group": self._group_of_hosts()}

    def save(self, state: State, folder: Path) -> None:
        import torch.distributed.checkpoint as dcp

        self.sync()
        # Copying ahead needs streams, which the device lacks. CheckpointManager turns it off too.
        writer = dcp.FileSystemWriter(folder, per_thread_copy_ahead=0, sync_files=False)
        planner = self.checkpoint.SPMDSavePlanner()
        dcp.save(state, storage_writer=writer, planner=planner, **self._with_whom())

    def load(self, state: State, folder: Path) -> None:
        import torch.distributed.checkpoint as dcp

        self.sync()
        planner = self.checkpoint.SPMDLoadPlanner()
        reader = dcp.FileSystemReader(folder)
        dcp.load(state, storage_reader=reader, planner=planner, **self._with_whom())

    def save_async(self, state: State, folder: Path) -> Callable[[State], None]:
        group = self._group_of_hosts()
        # Preemption detection would ask the cloud's metadata server for the coordinator.
        manager = self.checkpoint.CheckpointManager(
            str(folder), 1, process_group=group, chkpt_on_preemption=False
        )
        manager.save_async(0, state)

        def restore(target: State) -> None:
            manager.join()
            self.sync()
            manager.restore(0, target)

        return restore


class PatchedXlaBackend(XlaBackend):
    """torch_xla with every fix of `spmd_conformance.patches` that is meant for its version."""

    def __init__(self, device_type: str, options: Mapping[str, str]) -> None:
        super().__init__(device_type, options)
        from spmd_conformance.patches import apply

        self.patches = apply()


def _devices(names: Sequence[str], emulated: bool) -> Devices:
    return Devices(names[0].partition(":")[0], tuple(names), emulated, os.environ["XLA_FLAGS"])


def _ordinal(device: str) -> int:
    """The number in a device's name is its global ordinal, which is what meshes hold."""
    return int(device.rpartition(":")[2])


def _shards(shards: Sequence[Any], shape: Sequence[int]) -> list[Shard]:
    return [
        shard_of(
            _ordinal(shard.shard_device),
            everything(shape) if shard.indices is Ellipsis else shard.indices,
            shard.replica_id,
            shard.data,
        )
        for shard in shards
    ]
