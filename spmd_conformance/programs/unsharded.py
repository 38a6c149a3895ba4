"""The oracle for arithmetic: a backend on which nothing is sharded."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from spmd_conformance import reference
from spmd_conformance.backends.protocol import Backend, RankFunction, Setup, State
from spmd_conformance.backends.readings import Reading, unsplit_reading
from spmd_conformance.backends.reference import ReferenceRank
from spmd_conformance.cases.types import MeshCase, Placements
from spmd_conformance.spec.profiles import DTENSOR, Profile


class Unsharded(Backend):
    """Its tensors are plain ones. Each input is what `prepare` makes of it, in new memory."""

    def __init__(self, profile: Profile, devices: int, prepare: Callable[[Tensor], Tensor]) -> None:
        self.profile, self.setup = profile, Setup(devices, "spmd", Path())  # type: ignore[misc]
        self._prepare = prepare
        self._saved: dict[Path, State] = {}

    def to_device(self, host: Tensor) -> Tensor:
        return self._prepare(host)

    def _same(self, tensor: Tensor, *layout: Any) -> Tensor:
        return tensor

    def _copy(self, tensor: Tensor, *layout: Any) -> Tensor:
        return tensor.clone()

    shard = constrain = clear_sharding = _same  # type: ignore[assignment]
    to_host = full_tensor = redistribute = to_local = _copy  # type: ignore[assignment]

    def from_local(
        self, tiles: Sequence[Tensor], mesh: MeshCase, placements: Placements, shape: Sequence[int]
    ) -> Tensor:
        sharding = reference.Mesh(mesh.devices, mesh.shape, None, DTENSOR).placed(placements, shape)
        return reference.from_local(list(map(self._prepare, tiles)), sharding, shape).full_tensor()

    def read(self, tensor: Tensor) -> Reading:
        return unsplit_reading(tensor)

    def label(self, tensor: Tensor) -> str:
        return ""

    def compile(
        self, function: Callable[..., Any], compiler: str, whole: bool = True
    ) -> Callable[..., Any]:
        return function

    def distribute(
        self, style: str, subject: Any, mesh: MeshCase, options: Mapping[str, Any]
    ) -> Any:
        if isinstance(subject, torch.nn.Module):
            return subject.to(self._prepare(torch.zeros(())).dtype)
        return tree_map_only(Tensor, self._prepare, subject)

    def on_every_rank(self, function: RankFunction) -> dict[int, dict[str, Tensor]]:
        def on_one(communicator: reference.Communicator) -> dict[str, Tensor]:
            rank = ReferenceRank(communicator)
            rank.to_device = self._prepare  # type: ignore[assignment, method-assign]
            return function(rank)

        return dict(enumerate(reference.run_ranks(self.setup.devices or 1, on_one)))

    def scan(self, body: Callable[[Any, Any], Any], init: Any, xs: Any) -> tuple[Any, Any]:
        carry, ys = init, []
        for step in range(len(tree_leaves(xs)[0])):
            carry, y = body(carry, tree_map(lambda leaf, step=step: leaf[step], xs))
            ys.append(y)
        return carry, tree_map(lambda *rows: torch.stack(rows), *ys)

    def scan_layers(self, layers: Sequence[torch.nn.Module], value: Tensor) -> Tensor:
        return reference.scan_layers(layers, value)

    def save(self, state: State, folder: Path) -> None:
        self._saved[folder] = reference.snapshot(state)

    def load(self, state: State, folder: Path) -> None:
        reference.fill(state, self._saved[folder])
