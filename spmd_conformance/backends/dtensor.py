"""PyTorch's DTensor, with one process per device on a real process group."""

import importlib
import os
import sys
from collections.abc import Callable, Mapping
from itertools import zip_longest
from pathlib import Path
from typing import Any, ClassVar

import psutil
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor

from spmd_conformance.backends.protocol import (
    Backend,
    Devices,
    Groups,
    Placements,
    Rank,
    RankFunction,
    Setup,
    State,
)
from spmd_conformance.backends.readings import Reading, reading_of, shard_of, unsplit_reading
from spmd_conformance.cases.types import MeshCase, Spec
from spmd_conformance.spec.profiles import DTENSOR

# Each gloo group keeps a few sockets, and a thread that wakes a hundred times a second.
MAX_OPEN_FILES = 400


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


class DTensorBackend(Backend):
    profile = DTENSOR
    family = "dtensor"
    modes_share_workers = True
    option_defaults: ClassVar[Mapping[str, str]] = {"process_group": "", "precision": "float64"}

    def __init__(self, device_type: str, options: Mapping[str, str]) -> None:
        super().__init__(device_type, options)
        self._device = device_type.lower()
        self.precision = self.options["precision"].lower()
        self._meshes: dict[MeshCase, DeviceMesh] = {}
        self._groups: dict[str, dist.ProcessGroup] = {}

    def preload(self) -> None:
        importlib.import_module("torch._dynamo")  # The first DTensor or optimizer would.

    def processes(self, devices: int | None) -> int:
        return devices or 1

    def start(self, setup: Setup) -> Devices:
        count = setup.devices or 1
        # Device plugins learn their place from the variables that torchrun sets.
        if setup.devices is not None:
            os.environ["RANK"] = os.environ["LOCAL_RANK"] = str(setup.process)
            os.environ["WORLD_SIZE"] = os.environ["LOCAL_WORLD_SIZE"] = str(count)
        os.environ["GLOO_SOCKET_IFNAME"] = "lo" if sys.platform == "linux" else "lo0"
        emulated = self._device == "cpu"
        if emulated:
            _share_the_cores()
            # This fills new tensors with NaN. Memory that nobody wrote might hold the right values.
            torch.use_deterministic_algorithms(True, warn_only=True)
        else:
            count = self._claim_device(setup.process)
        if setup.devices is not None:
            name = self.options["process_group"].lower()
            dist.init_process_group(
                name or dist.get_default_backend_for_device(self._device),
                init_method=(setup.folder / "rendezvous").as_uri(),
                rank=setup.process,
                world_size=setup.devices,
            )
            self._rank = ProcessRank(self._device)
        kind = torch.empty(0, device=self._device).device.type.upper()
        return Devices(kind, tuple(f"{kind}:{index}" for index in range(count)), emulated)

    def _claim_device(self, index: int) -> int:
        """Returns how many devices the runtime has."""
        module = torch.get_device_module(self._device)
        count = module.device_count()
        if not count:
            raise RuntimeError(f"torch finds no {self._device} device")
        module.set_device(index)
        # By default cuDNN rounds the inputs of a float32 convolution to 10 bits.
        torch.backends.cudnn.allow_tf32 = False
        return count

    def reset(self) -> None:
        # The groups of a mesh cannot be destroyed: DTensor's caches would go on using them.
        if self._device == "cpu" and psutil.Process().num_fds() > MAX_OPEN_FILES:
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
        if case.names and all(axis in self._groups for axis in axes):
            groups = [self._groups[axis] for axis in axes]
            return DeviceMesh.from_group(groups, self._device, ranks, mesh_dim_names=case.names)
        mesh = DeviceMesh(self._device, ranks, mesh_dim_names=case.names)
        self._groups.update(zip(axes, mesh.get_all_groups(), strict=True))
        return mesh

    def to_device(self, host: Tensor) -> Tensor:
        return self._rank.to_device(host)

    def shard(self, tensor: Tensor, mesh: MeshCase, spec: Spec) -> Tensor:
        return distribute_tensor(tensor, self._mesh(mesh), _placements(mesh.placements(spec)))

    def read(self, tensor: Tensor) -> Reading:
        if not isinstance(tensor, DTensor):
            return unsplit_reading(tensor.cpu())
        with torch.no_grad():
            resolved = _resolved(tensor)
            local = resolved.to_local().cpu()
        (claim,) = resolved.__create_chunk_list__()  # What a checkpoint records of this shard.
        # DTensor has no padding, so elements beyond the claim must answer for themselves too.
        sizes = [max(pair) for pair in zip_longest(claim.sizes, local.shape, fillvalue=0)]
        indices = [slice(at, at + size) for at, size in zip(claim.offsets, sizes, strict=False)]
        return reading_of(tensor, [shard_of(self._rank.index, indices, None, local)])

    def to_host(self, tensor: Any) -> Tensor:
        return tensor.full_tensor().cpu()

    def placements(self, tensor: Any) -> Placements:
        if not all(map(_is_plain, tensor.placements)):
            raise ValueError(f"{tensor.placements} are not all Shard or Replicate")
        return tuple(p.dim if p.is_shard() else None for p in tensor.placements)

    def redistribute(self, tensor: Any, mesh: MeshCase, placements: Placements) -> Tensor:
        return tensor.redistribute(self._mesh(mesh), _placements(placements))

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


def _placements(placements: Placements) -> list[Any]:
    return [Replicate() if dim is None else Shard(dim) for dim in placements]


def _is_plain(placement: object) -> bool:
    return type(placement) in (Shard, Replicate)


def _resolved(tensor: DTensor) -> DTensor:
    """A pending sum or a strided split is no slice of the value until DTensor resolves it."""
    if all(map(_is_plain, tensor.placements)):
        return tensor
    plain = [p if _is_plain(p) else Replicate() for p in tensor.placements]
    return tensor.redistribute(placements=plain)


def _share_the_cores() -> None:
    """Ranks usually outnumber cores."""
    torch.set_num_threads(1)
    if sys.platform == "linux":
        # A gloo thread that wakes must not preempt the thread whose lock it then spins on.
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
