"""The parts of a case."""

import math
from typing import Any, NamedTuple

Axis = str | int
Spec = tuple[Axis | tuple[Axis, ...] | None, ...]
Case = dict[str, Any]
"""The arguments of a test, as plain data."""


class Partial(NamedTuple):
    """The devices along a mesh axis hold the terms of a reduction that has not run yet."""

    op: str
    """One of "sum", "avg", "max", "min" and "product"."""


class Strided(NamedTuple):
    """A dimension is cut into `split_factor` pieces, and a mesh axis splits each of them."""

    dim: int
    split_factor: int


Placements = tuple[int | Partial | Strided | None, ...]
"""For each mesh axis: the dimension that it splits, None if it replicates, or one of the above."""


class MeshCase(NamedTuple):
    shape: tuple[int, ...]
    names: tuple[str, ...] | None
    devices: tuple[int, ...]

    def axes_of(self, spec: Spec) -> tuple[tuple[int, ...], ...]:
        """The indices of the mesh axes that split each dimension."""
        names = self.names or ()
        entries = [() if e is None else e if isinstance(e, tuple) else (e,) for e in spec]
        return tuple(
            tuple(names.index(axis) if isinstance(axis, str) else axis for axis in entry)
            for entry in entries
        )

    def placements(self, spec: Spec) -> tuple[int | None, ...]:
        """For each mesh axis, the dimension that it splits."""
        split = {axis: dim for dim, axes in enumerate(self.axes_of(spec)) for axis in axes}
        return tuple(split.get(axis) for axis in range(len(self.shape)))

    def parts(self, spec: Spec) -> tuple[int, ...]:
        """Into how many tiles each dimension is split."""
        return tuple(math.prod(self.shape[axis] for axis in axes) for axes in self.axes_of(spec))


class TensorCase(NamedTuple):
    shape: tuple[int, ...]
    dtype: str
    mesh: MeshCase | None = None
    """None for a tensor that is on the device but not annotated."""
    spec: Spec = ()
    fill: str = "distinct"
    """The kind of values: see `values`."""
    salt: int = 0
    """Varies the values, so that no two tensors of a case are equal."""
    held: str = "wrapper"
    """What the program keeps: the "wrapper" that sharding returns, or the "plain" tensor."""
    pending: bool = False
    """Whether the tensor is the result of a computation that has not run yet."""
    reduction: str | None = None
    """If given, the mesh axes that split nothing hold the terms of this reduction."""
    split_factor: int = 1
    """If above 1, the first mesh axis splits its dimension in strides."""
    memory: str = "contiguous"
    """Or the kind of view that it is: see `values.as_view`."""
    data: tuple[float, ...] = ()
    """For the fill "sample": its elements, in order."""

    def __repr__(self) -> str:
        fields = [
            f"{name}={value!r}"
            for name, value in self._asdict().items()
            if value != self._field_defaults.get(name, ...)
        ]
        return f"TensorCase({', '.join(fields)})"

    @property
    def parts(self) -> tuple[int, ...]:
        return self.mesh.parts(self.spec) if self.mesh else (1,) * len(self.shape)

    @property
    def split(self) -> bool:
        return math.prod(self.parts) > 1

    @property
    def uneven(self) -> bool:
        return any(size % parts for size, parts in zip(self.shape, self.parts, strict=True))

    @property
    def placements(self) -> Placements:
        dims = self.mesh.placements(self.spec) if self.mesh else ()
        unsplit = Partial(self.reduction) if self.reduction else None
        placements = tuple(unsplit if dim is None else dim for dim in dims)
        if self.split_factor > 1 and dims[0] is not None:
            return (Strided(dims[0], self.split_factor), *placements[1:])
        return placements

    def other_values(self, step: int = 1) -> "TensorCase":
        return self._replace(salt=self.salt + step)


def itemsize(dtype: str) -> int:
    return int("".join(filter(str.isdigit, dtype)) or 8) // 8
