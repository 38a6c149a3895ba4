"""PyTorch's DTensor, with one process per device on a real process group."""

import importlib
import os
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, ClassVar

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import Tensor
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor._utils import compute_local_shape_and_global_offset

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
    option_defaults: ClassVar[Mapping[str, str]] = {"process_group": ""}

    def __init__(self, device_type: str, options: Mapping[str, str]) -> None:
        super().__init__(device_type, options)
        self._device = device_type.lower()
        self._meshes: dict[MeshCase, DeviceMesh] = {}

    def preload(self) -> None:
        importlib.import_module("torch._dynamo")  # The first DTensor or optimizer would.

    def processes(self, devices: int | None) -> int:
        return devices or 1

    def start(self, setup: Setup) -> Devices:
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")
        emulated = self._device == "cpu"
        if emulated:
            torch.set_num_threads(1)
            count = setup.devices or 1
        else:
            module = torch.get_device_module(self._device)
            count = module.device_count()
            if not count:
                raise RuntimeError(f"torch finds no {self._device} device")
            module.set_device(setup.process)
        if setup.devices is not None:
            dist.init_process_group(
                self.options["process_group"] or dist.get_default_backend_for_device(self._device),
                init_method=(setup.folder / "rendezvous").as_uri(),
                rank=setup.process,
                world_size=setup.devices,
            )
            self._rank = ProcessRank(self._device)
        kind = torch.empty(0, device=self._device).device.type.upper()
        return Devices(kind, tuple(f"{kind}:{index}" for index in range(count)), emulated)

    def _mesh(self, case: MeshCase) -> DeviceMesh:
        if case not in self._meshes:
            ranks = torch.tensor(case.devices).reshape(case.shape)
            self._meshes[case] = DeviceMesh(self._device, ranks, mesh_dim_names=case.names)
        return self._meshes[case]

    def to_device(self, host: Tensor) -> Tensor:
        return self._rank.to_device(host)

    def shard(self, tensor: Tensor, mesh: MeshCase, spec: Spec) -> Tensor:
        split = {axis: dim for dim, axes in enumerate(mesh.axes_of(spec)) for axis in axes}
        placements = _placements(tuple(split.get(axis) for axis in range(len(mesh.shape))))
        return distribute_tensor(tensor, self._mesh(mesh), placements)

    def read(self, tensor: Tensor) -> Reading:
        if not isinstance(tensor, DTensor):
            return unsplit_reading(tensor.cpu())
        mesh = tensor.device_mesh
        # A pending sum or a strided split is no slice of the value until DTensor resolves it.
        plain = [p if type(p) is Shard else Replicate() for p in tensor.placements]
        with torch.no_grad():
            resolved = (
                tensor if plain == list(tensor.placements) else tensor.redistribute(mesh, plain)
            )
            local = resolved.to_local().cpu()
        sizes, starts = compute_local_shape_and_global_offset(tensor.shape, mesh, plain)
        # The offset of an empty shard means nothing, and some versions give none.
        starts = tuple(starts) if all(sizes) else (0,) * tensor.dim()
        sizes = tuple(sizes) if all(sizes) or local.numel() else local.shape
        indices = [slice(start, start + size) for start, size in zip(starts, sizes, strict=False)]
        return reading_of(tensor, [shard_of(self._rank.index, indices, None, local)])

    def to_host(self, tensor: Any) -> Tensor:
        return tensor.full_tensor().cpu()

    def placements(self, tensor: Any) -> Placements:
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
