"""PyTorch's DTensor, with one process per device on a real process group."""

import contextlib
import importlib
import inspect
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import psutil
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as funcol
import torch.distributed.checkpoint as dcp
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Partial, Shard, distribute_tensor
from torch.distributed.tensor._utils import compute_local_shape_and_global_offset
from torch.distributed.tensor.placement_types import _StridedShard

from spmd_conformance.backends import dtensor_script
from spmd_conformance.backends.dtensor_programs import DTensorPrograms, their_placements
from spmd_conformance.backends.lacking import OF_PROCESS_GROUP
from spmd_conformance.backends.protocol import (
    Devices,
    Groups,
    Rank,
    RankFunction,
    Setup,
    State,
)
from spmd_conformance.backends.readings import (
    Reading,
    reading_of,
    reduction_along,
    shard_of,
    unsplit_reading,
)
from spmd_conformance.backends.rendezvous import choose_interface, store_of
from spmd_conformance.cases import types
from spmd_conformance.cases.types import MeshCase, Placements, Spec
from spmd_conformance.errors import InputError
from spmd_conformance.spec.profiles import DTENSOR

# Each gloo group keeps a few sockets, and a thread that wakes a hundred times a second.
MAX_OPEN_FILES = 400
_ASK_NVML = "PYTORCH_NVML_BASED_CUDA_CHECK"
_CAN_KEEP_ORDER = "preserve_rank_order" in inspect.signature(DeviceMesh).parameters


class ProcessRank(Rank):
    def __init__(self, device: str) -> None:
        self.index, self.size, self.dist = dist.get_rank(), dist.get_world_size(), dist
        self._device = device
        self._groups: dict[str, Any] = {}

    def to_device(self, host: Tensor) -> Tensor:
        return host.to(self._device, copy=True)

    def group(self, groups: Groups) -> Any:
        members = [list(group) for group in groups]
        if str(members) not in self._groups:
            self._groups[str(members)], _ = dist.new_subgroups_by_enumeration(members)
        return self._groups[str(members)]

    def functional(self, name: str, tensor: Tensor, *arguments: Any) -> Tensor:
        return getattr(funcol, name)(tensor, *arguments)


class DTensorBackend(DTensorPrograms):
    profile = DTENSOR
    family = "dtensor"
    modes_share_workers = True
    spans_hosts = True
    option_defaults: ClassVar[Mapping[str, str]] = {
        "process_group": "",
        "precision": "",
        "simulated": "no",
    }

    def __init__(self, device_type: str, options: Mapping[str, str]) -> None:
        super().__init__(device_type, options)
        self._device = device_type.lower()
        if self.options["simulated"] not in ("yes", "no"):
            raise InputError(f"simulated is yes or no, not {self.options['simulated']!r}")
        widest = "float32" if self._device == "tpu" else "float64"
        self.precision = self.options["precision"].lower() or widest
        self._process_group = self.options["process_group"].lower() or _usual_group(self._device)
        # A group may be written as "cpu:gloo,cuda:nccl".
        own_group = self._process_group.rpartition(f"{self._device}:")[2].partition(",")[0]
        self.lacks = OF_PROCESS_GROUP.get(own_group, {})
        # Or an import that asks whether CUDA is available would start it, and no fork could.
        os.environ.setdefault(_ASK_NVML, "1")
        self._meshes: dict[MeshCase, DeviceMesh] = {}
        self._groups: dict[str, dist.ProcessGroup] = {}

    def preload(self) -> None:
        importlib.import_module("torch._dynamo")  # The first DTensor or optimizer would.

    def processes(self, devices: int | None) -> int:
        return devices or 1

    def script_source(self) -> Mapping[str, str]:
        source = dtensor_script.source(self._device, self._process_group)
        if _CAN_KEEP_ORDER:
            source["mesh"] = f"{source['mesh'][:-1]}, preserve_rank_order=True)"
        return source

    def start(self, setup: Setup) -> Devices:
        if setup.devices is None:
            return self._count_devices(setup)
        # No fork follows, and DTensor would look for NVML twice for each operator that it plans.
        os.environ[_ASK_NVML] = "0"
        variables = _launcher_variables(setup, setup.devices)
        os.environ.update({name: str(value) for name, value in variables.items()})
        choose_interface(setup, "GLOO_SOCKET_IFNAME")
        if setup.hosts.count == 1:  # Between hosts, NCCL may know a faster network than ours.
            choose_interface(setup, "NCCL_SOCKET_IFNAME")
        if self._device == "cpu":
            _share_the_cores()
            # This fills new tensors with NaN. Memory that nobody wrote might hold the right values.
            torch.use_deterministic_algorithms(True, warn_only=True)
        else:
            # TorchTPU has bound the process to its chip, calls that device 0, and refuses others.
            with contextlib.suppress(ValueError):
                torch.get_device_module(self._device).set_device(setup.process)
        rank, store = int(variables["RANK"]), store_of(setup)
        dist.init_process_group(
            self._process_group, store=store, rank=rank, world_size=setup.devices
        )
        self._rank, self._process = ProcessRank(self._device), psutil.Process()
        kind = torch.empty(0, device=self._device).device.type
        # By default TorchTPU multiplies float32 in bfloat16, and cuDNN convolves it in 10 bits.
        torch.set_float32_matmul_precision("highest")
        torch.backends.cudnn.allow_tf32 = False
        return self._devices(kind, setup.devices)

    def _count_devices(self, setup: Setup) -> Devices:
        """It starts no runtime: TorchTPU counts a host's chips only until it has one."""
        count = torch.get_device_module(self._device).device_count()
        if not count:
            raise RuntimeError(f"torch finds no {self._device} device")
        return self._devices(self._device, count * setup.hosts.count)

    def _devices(self, device: str, count: int) -> Devices:
        kind = device.upper()
        emulated = kind == "CPU" or self.options["simulated"] == "yes"
        return Devices(kind, tuple(f"{kind}:{index}" for index in range(count)), emulated)

    def reset(self) -> None:
        # The groups of a mesh cannot be destroyed: DTensor's caches would go on using them.
        if self._device == "cpu" and self._process.num_fds() > MAX_OPEN_FILES:
            raise RuntimeError("this worker has too many process groups")

    def _mesh(self, case: MeshCase) -> DeviceMesh:
        if case not in self._meshes:
            self._meshes[case] = self._new_mesh(case)
        return self._meshes[case]

    def _new_mesh(self, case: MeshCase) -> DeviceMesh:
        """Borrows the groups of earlier meshes, where those asked for the same rows of ranks."""
        ranks = torch.tensor(case.devices).reshape(case.shape)
        axes = [
            str(sorted(ranks.movedim(axis, -1).reshape(-1, size).tolist()))
            for axis, size in enumerate(case.shape)
        ]
        # From 2.16 on, DeviceMesh documents that it sorts ranks unless it is told not to.
        if _CAN_KEEP_ORDER and list(case.devices) != sorted(case.devices):
            options: Any = {"mesh_dim_names": case.names, "preserve_rank_order": True}
            return DeviceMesh(self._device, ranks, **options)
        if case.names and all(axis in self._groups for axis in axes):
            groups = [self._groups[axis] for axis in axes]
            return DeviceMesh.from_group(groups, self._device, ranks, mesh_dim_names=case.names)
        mesh = DeviceMesh(self._device, ranks, mesh_dim_names=case.names)
        self._groups.update(zip(axes, mesh.get_all_groups(), strict=True))
        return mesh

    def to_device(self, host: Tensor) -> Tensor:
        return self._rank.to_device(host)

    def shard(self, tensor: Tensor, mesh: MeshCase, spec: Spec) -> Tensor:
        return distribute_tensor(tensor, self._mesh(mesh), their_placements(mesh.placements(spec)))

    def from_local(
        self, tiles: Sequence[Tensor], mesh: MeshCase, placements: Placements, shape: Sequence[int]
    ) -> Tensor:
        local, stride = self.to_device(tiles[self._rank.index]), torch.empty(shape).stride()
        where = self._mesh(mesh), their_placements(placements)
        return DTensor.from_local(local, *where, shape=torch.Size(shape), stride=stride)

    def read(self, tensor: Tensor) -> Reading:
        if not isinstance(tensor, DTensor):
            return unsplit_reading(tensor.cpu())
        with torch.no_grad():
            shard = shard_of(self._rank.index, _claim(tensor), None, tensor.to_local().cpu())
        reductions = [
            reduction_along(_reduction(placement), tensor.device_mesh.mesh, axis)
            for axis, placement in enumerate(tensor.placements)
            if isinstance(placement, Partial)
        ]
        return reading_of(tensor, [shard], reductions=reductions)

    def to_host(self, tensor: Any) -> Tensor:
        return tensor.full_tensor().cpu()

    def placements(self, tensor: Any) -> Placements:
        def ours(placement: Any) -> Any:
            if isinstance(placement, Partial):
                return types.Partial(_reduction(placement))
            if isinstance(placement, _StridedShard):
                return types.Strided(placement.dim, placement.split_factor)
            return placement.dim if placement.is_shard() else None

        return tuple(map(ours, tensor.placements))

    def redistribute(self, tensor: Any, mesh: MeshCase, placements: Placements) -> Tensor:
        return tensor.redistribute(self._mesh(mesh), their_placements(placements))

    def full_tensor(self, tensor: Any) -> Tensor:
        return self.to_host(tensor)

    def to_local_by_rank(self, tensor: Any, partial_gradient: bool) -> dict[int, Tensor]:
        summed = [Partial() if p.is_replicate() else p for p in tensor.placements]
        local = tensor.to_local(grad_placements=summed if partial_gradient else None)
        return {self._rank.index: local}

    def on_every_rank(self, function: RankFunction) -> dict[int, dict[str, Tensor]]:
        results = function(self._rank)
        return {self._rank.index: {name: tensor.cpu() for name, tensor in results.items()}}

    def save(self, state: State, folder: Path) -> None:
        dcp.save(state, storage_writer=dcp.FileSystemWriter(folder, sync_files=False))

    def load(self, state: State, folder: Path) -> None:
        dcp.load(state, storage_reader=dcp.FileSystemReader(folder))

    def save_async(self, state: State, folder: Path) -> Callable[[State], None]:
        # The saving thread needs a group of its own, or its messages would mix with training's.
        group: Any = dist.new_group(backend="gloo")
        writer = dcp.FileSystemWriter(folder, sync_files=False)
        saving: Any = dcp.async_save(state, storage_writer=writer, process_group=group)

        def restore(target: State) -> None:
            saving.result()
            dist.destroy_process_group(group)
            self.load(target, folder)

        return restore


def _usual_group(device: str) -> str:
    try:
        return dist.get_default_backend_for_device(device)
    except (RuntimeError, ValueError):
        raise InputError(
            f"torch knows no process group for {device} devices: install the device's plugin, "
            "or give --spmd-option process_group=NAME"
        ) from None


def _launcher_variables(setup: Setup, devices: int) -> dict[str, int | str]:
    """Device plugins learn their place from the variables that torchrun sets."""
    hosts = setup.hosts
    here = devices // hosts.count
    return {
        "RANK": hosts.index * here + setup.process,
        "WORLD_SIZE": devices,
        "LOCAL_RANK": setup.process,
        "LOCAL_WORLD_SIZE": here,
        "GROUP_RANK": hosts.index,
        "GROUP_WORLD_SIZE": hosts.count,
        "MASTER_ADDR": hosts.first_address,
        "MASTER_PORT": hosts.port,
    }


def _reduction(placement: Partial) -> str:
    """The pending norms and masked lookups of DTensor's own operators are more than their op."""
    return placement.reduce_op if type(placement) is Partial else type(placement).__name__


def _claim(tensor: Any) -> list[Any]:
    """The part of the whole that DTensor says this rank holds."""
    mesh = tensor.device_mesh
    if any(getattr(placement, "dim", -1) >= tensor.dim() for placement in tensor.placements):
        return []  # It names a dimension that it does not have, and so no part.
    if not any(isinstance(placement, _StridedShard) for placement in tensor.placements):
        # It is what a checkpoint records of this shard.
        sizes, offsets = compute_local_shape_and_global_offset(
            tensor.shape, mesh, tensor.placements
        )
        return [slice(at, at + size) for at, size in zip(offsets, sizes, strict=True)]
    # No offset describes a strided shard, so each placement is given the indices to split.
    held = list(torch.meshgrid(*map(torch.arange, tensor.shape), indexing="ij"))
    for axis, placement in enumerate(tensor.placements):
        if isinstance(placement, Shard | _StridedShard):
            parts, _ = placement._split_tensor(
                held[placement.dim], mesh.size(axis), with_padding=False
            )
            held[placement.dim] = parts[mesh.get_coordinate()[axis]]
    return [grid.unique().tolist() for grid in held]


def _share_the_cores() -> None:
    """Ranks usually outnumber cores."""
    torch.set_num_threads(1)
    if sys.platform == "linux":
        # A gloo thread that wakes must not preempt the thread whose lock it then spins on.
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
