"""Meshes, and which part of a tensor each device holds."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from spmd_conformance.cases.types import Partial, Placements, Strided
from spmd_conformance.spec.profiles import GSPMD, PROFILES, Profile

MAX_MESH_DEVICES = 65_536

Axis = str | int
PartitionSpec = Sequence[Axis | tuple[Axis, ...] | None]
Index = tuple[Any, ...]
"""A slice for each dimension, but a list of indices for one that is split in strides."""


class Mesh:
    """Device ids 0 to n-1 in some order, arranged row-major in `shape`."""

    def __init__(
        self,
        device_ids: Sequence[int],
        shape: Sequence[int],
        axis_names: Sequence[str] | None = None,
        profile: Profile = GSPMD,
    ) -> None:
        if profile not in PROFILES:
            raise ValueError(f"the profile is {' or '.join(PROFILES)}, not {profile!r}")
        self.size = len(device_ids)
        if self.size > MAX_MESH_DEVICES:
            raise ValueError(f"a mesh has at most {MAX_MESH_DEVICES} devices, not {self.size}")
        if min(shape, default=0) < 1 or math.prod(shape) != self.size:
            raise ValueError(f"{self.size} devices do not fill a mesh of shape {tuple(shape)}")
        if sorted(device_ids) != list(range(self.size)):
            raise ValueError(f"device ids must be 0 to {self.size - 1}, each once")
        if axis_names is not None and not len(shape) == len(axis_names) == len(set(axis_names)):
            raise ValueError(f"{len(shape)} axes need as many different names, not {axis_names}")
        self.device_ids = tuple(map(int, device_ids))
        self.shape = tuple(map(int, shape))
        self.axis_names = tuple(axis_names or ())
        self.profile = profile

    def __repr__(self) -> str:
        return f"Mesh({self.device_ids}, {self.shape}, {self.axis_names or None}, {self.profile!r})"

    @cached_property
    def coordinates(self) -> list[tuple[int, ...]]:
        """Each device's position in the mesh, by device id."""
        positions = itertools.product(*map(range, self.shape))
        return [position for _, position in sorted(zip(self.device_ids, positions, strict=True))]

    def sharding(self, spec: PartitionSpec) -> "Sharding":
        entries = [() if e is None else e if isinstance(e, tuple) else (e,) for e in spec]
        axes = tuple(tuple(map(self._axis_index, entry)) for entry in entries)
        used = [axis for group in axes for axis in group]
        if len(set(used)) != len(used):
            raise ValueError(f"spec {spec} uses a mesh axis twice")
        return Sharding(self, axes)

    def placed(self, placements: Placements, shape: Sequence[int]) -> "Sharding":
        """The sharding that has these placements, for a tensor of this shape."""
        dims = [p.dim if isinstance(p, Strided) else p for p in placements]
        axes = tuple(tuple(a for a, d in enumerate(dims) if d == dim) for dim in range(len(shape)))
        by_axis = list(enumerate(placements))
        pending = tuple((axis, p.op) for axis, p in by_axis if isinstance(p, Partial))
        strided = tuple((axis, p.split_factor) for axis, p in by_axis if isinstance(p, Strided))
        return Sharding(self, axes, pending, strided)

    def _axis_index(self, axis: Axis) -> int:
        if isinstance(axis, str) and axis in self.axis_names:
            return self.axis_names.index(axis)
        if isinstance(axis, int) and 0 <= axis < len(self.shape):
            return axis
        known = ", ".join(map(repr, (*self.axis_names, *range(len(self.shape)))))
        raise ValueError(f"the mesh has no axis {axis!r}, only {known}")


@dataclass(frozen=True, eq=False)
class Sharding:
    """For each dimension of a tensor, the mesh axes that split it, outermost first."""

    mesh: Mesh
    axes: tuple[tuple[int, ...], ...]
    pending: tuple[tuple[int, str], ...] = ()
    """The mesh axes along which devices hold the terms of a reduction, each with its operation."""
    strided: tuple[tuple[int, int], ...] = ()
    """The mesh axes that split in strides, each with its split factor."""

    @property
    def reduced(self) -> "Sharding":
        """The same split, with no reduction pending."""
        return replace(self, pending=()) if self.pending else self

    def along(self, device: int, axis: int) -> list[int]:
        """The devices in one line of the mesh, from its start."""
        place = self.mesh.coordinates[device]
        step = math.prod(self.mesh.shape[axis + 1 :])
        first = self.mesh.device_ids.index(device) - place[axis] * step
        return list(self.mesh.device_ids[first::step][: self.mesh.shape[axis]])

    @cached_property
    def parts(self) -> tuple[int, ...]:
        """The number of tiles along each dimension."""
        return tuple(math.prod(self.mesh.shape[axis] for axis in group) for group in self.axes)

    @cached_property
    def split(self) -> bool:
        return math.prod(self.parts) > 1

    @cached_property
    def tiles(self) -> list[tuple[int, ...]]:
        """The tile that each device holds, by device id."""

        def number(position: tuple[int, ...], group: tuple[int, ...]) -> int:
            tile = 0
            for axis in group:
                tile = tile * self.mesh.shape[axis] + position[axis]
            return tile

        return [tuple(number(p, group) for group in self.axes) for p in self.mesh.coordinates]

    @cached_property
    def holders(self) -> dict[tuple[int, ...], list[int]]:
        """The devices that hold each tile. A device's place in its list is its replica id."""
        holders: dict[tuple[int, ...], list[int]] = {}
        for device, tile in enumerate(self.tiles):
            holders.setdefault(tile, []).append(device)
        return holders

    def index(self, device: int, shape: Sequence[int]) -> Index:
        """The slice of the global tensor that `device` holds."""
        if not self.split:
            return tuple(slice(0, size) for size in shape)
        if self.mesh.profile == GSPMD:
            tiles = zip(shape, self.parts, self.tiles[device], strict=True)
            return tuple(_tile(slice(0, size), parts, tile) for size, parts, tile in tiles)
        index = []
        for size, group in zip(shape, self.axes, strict=True):
            span: Any = slice(0, size)
            for axis in group:
                where = self.mesh.shape[axis], self.mesh.coordinates[device][axis]
                if (factor := dict(self.strided).get(axis, 1)) > 1 or isinstance(span, list):
                    held = list(range(size))[span] if isinstance(span, slice) else span
                    pieces = [_tile(slice(0, len(held)), factor, piece) for piece in range(factor)]
                    span = [i for piece in pieces for i in held[_tile(piece, *where)]]
                else:
                    span = _tile(span, *where)
            index.append(span)
        return tuple(index)

    def padded_shape(self, shape: Sequence[int]) -> tuple[int, ...]:
        return tuple(-(-size // parts) for size, parts in zip(shape, self.parts, strict=True))

    def hlo(self) -> str:
        """The sharding as XLA prints it."""
        if not self.split:
            return "{replicated}"
        replicas = self.mesh.size // len(self.holders)
        grid = ",".join(map(str, [*self.parts, replicas] if replicas > 1 else self.parts))
        devices = ",".join(str(d) for tile in sorted(self.holders) for d in self.holders[tile])
        return f"{{devices=[{grid}]{devices}{' last_tile_dim_replicate' * (replicas > 1)}}}"

    def placements(self) -> Placements:
        found: dict[int, Any] = {axis: d for d, group in enumerate(self.axes) for axis in group}
        found |= {axis: Strided(found[axis], factor) for axis, factor in self.strided}
        found |= {axis: Partial(op) for axis, op in self.pending}
        return tuple(found.get(axis) for axis in range(len(self.mesh.shape)))


def _tile(span: slice, parts: int, number: int) -> slice:
    step = -(-(span.stop - span.start) // parts)
    start = min(span.start + number * step, span.stop)
    return slice(start, min(start + step, span.stop))
