"""The bundled reference implementation as a backend."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import Tensor

from spmd_conformance import reference
from spmd_conformance.backends.protocol import (
    Backend,
    Devices,
    Groups,
    Rank,
    RankFunction,
    Setup,
    State,
)
from spmd_conformance.backends.readings import (
    Reading,
    dtype_name,
    reading_of,
    reduction_along,
    shard_of,
    unsplit_reading,
)
from spmd_conformance.cases.types import MeshCase, Placements, Spec
from spmd_conformance.reference.buffers import replicated
from spmd_conformance.reference.collectives import Distributed
from spmd_conformance.reference.functional import Functional
from spmd_conformance.spec.profiles import DTENSOR, GSPMD, Profile


class ReferenceRank(Rank):
    def __init__(self, communicator: reference.Communicator) -> None:
        self.index, self.size = communicator.rank, communicator.size
        self.dist, self._functional = Distributed(communicator), Functional(communicator)

    def to_device(self, host: Tensor) -> Tensor:
        return host.clone()

    def group(self, groups: Groups) -> Sequence[int]:
        return next(group for group in groups if self.index in group)

    def all_gather(
        self, tensor: Tensor, dim: int, groups: Groups | None, pin_layout: bool
    ) -> Tensor:
        group = self.group(groups or [range(self.size)])
        parts = [torch.empty_like(tensor) for _ in group]
        self.dist.all_gather(parts, tensor, group)
        return torch.cat(parts, dim) if tensor.dim() else torch.stack(parts)

    def functional(self, name: str, tensor: Tensor, *arguments: Any) -> Tensor:
        return getattr(self._functional, name)(tensor, *arguments)


class ReferenceBackend(Backend):
    profile: ClassVar[Profile] = GSPMD
    packages = ("spmd-conformance", "torch")
    modes_share_workers = True

    def start(self, setup: Setup) -> Devices:
        count = setup.devices or 1
        self._last_mesh: tuple[MeshCase, reference.Mesh] | None = None
        self._all = reference.Mesh(range(count), (count,), profile=self.profile)
        return Devices("CPU", tuple(f"CPU:{device}" for device in range(count)), emulated=True)

    def _mesh(self, case: MeshCase) -> reference.Mesh:
        # Operations run on each device only if their operands share one mesh object.
        if self._last_mesh is None or self._last_mesh[0] != case:
            mesh = reference.Mesh(case.devices, case.shape, case.names, self.profile)
            if mesh.size != self._all.size:
                raise ValueError(f"a mesh of {mesh.size} devices, but there are {self._all.size}")
            self._last_mesh = case, mesh
        return self._last_mesh[1]

    def to_device(self, host: Tensor) -> Tensor:
        tensor = reference.shard(host, self._all, [None] * host.dim())
        tensor.buffers.annotated = False
        return tensor

    def shard(self, tensor: Any, mesh: MeshCase, spec: Spec) -> Tensor:
        return tensor.annotate_(self._mesh(mesh).sharding(spec))

    def from_local(
        self, tiles: Sequence[Tensor], mesh: MeshCase, placements: Placements, shape: Sequence[int]
    ) -> Tensor:
        return reference.from_local(tiles, self._mesh(mesh).placed(placements, shape), shape)

    def constrain(self, tensor: Any, mesh: MeshCase, spec: Spec) -> Tensor:
        return reference.redistribute(tensor, self._mesh(mesh).sharding(spec))

    def clear_sharding(self, tensor: Any) -> Tensor:
        return tensor.annotate_(replicated(tensor.sharding, tensor.shape), annotated=False)

    def read(self, tensor: Any) -> Reading:
        if not isinstance(tensor, reference.ShardedTensor):
            return unsplit_reading(tensor)
        mesh, shards = tensor.sharding.mesh, [shard_of(*shard) for shard in tensor.shards()]
        reductions = [
            reduction_along(op, torch.tensor(mesh.device_ids).view(mesh.shape), axis)
            for axis, op in tensor.sharding.pending
        ]
        return reading_of(tensor, shards, self.label(tensor), reductions)

    def label(self, tensor: Any) -> str:
        return tensor.sharding.hlo() if self.profile == GSPMD else ""

    def to_host(self, tensor: Any) -> Tensor:
        return tensor.full_tensor()

    def placements(self, tensor: Any) -> Placements:
        return tensor.sharding.placements()

    def redistribute(self, tensor: Any, mesh: MeshCase, placements: Placements) -> Tensor:
        return reference.redistribute(tensor, self._mesh(mesh).placed(placements, tensor.shape))

    def full_tensor(self, tensor: Any) -> Tensor:
        return tensor.full_tensor()

    def to_local(self, tensor: Any) -> Tensor:
        return reference.to_local(tensor)

    def to_local_by_rank(self, tensor: Any, partial_gradient: bool) -> dict[int, Tensor]:
        return dict(enumerate(reference.to_local_by_rank(tensor, partial_gradient)))

    def compile(
        self, function: Callable[..., Any], compiler: str, whole: bool = True
    ) -> Callable[..., Any]:
        return function

    def distribute(
        self, style: str, subject: Any, mesh: MeshCase, options: Mapping[str, Any]
    ) -> Any:
        return [tensor.detach().cpu() for tensor in subject] if style == "gathered" else subject

    def on_every_rank(self, function: RankFunction) -> dict[int, dict[str, Tensor]]:
        results = reference.run_ranks(self._all.size, lambda end: function(ReferenceRank(end)))
        return dict(enumerate(results))

    def scan(self, body: Callable[[Any, Any], Any], init: Any, xs: Any) -> tuple[Any, Any]:
        return reference.scan(body, init, xs)

    def scan_layers(self, layers: Sequence[torch.nn.Module], value: Tensor) -> Tensor:
        return reference.scan_layers(layers, value)

    def snapshot(self, state: State) -> State:
        return reference.snapshot(state)

    def read_snapshot(self, leaf: object) -> Reading | None:
        if not isinstance(leaf, reference.HostShards):
            return None
        shards = tuple(shard_of(*shard) for shard in leaf.shards)
        return Reading(tuple(leaf.global_shape), dtype_name(leaf.shards[0].data.dtype), shards, "")

    def save(self, state: State, folder: Path) -> None:
        reference.save(state, folder)

    def load(self, state: State, folder: Path) -> None:
        reference.load(state, folder)

    def save_async(self, state: State, folder: Path) -> Callable[[State], None]:
        frozen = reference.snapshot(state)

        def restore(target: State) -> None:
            reference.save(frozen, folder)
            reference.load(target, folder)

        return restore


class DTensorReferenceBackend(ReferenceBackend):
    profile: ClassVar[Profile] = DTENSOR
