"""Builds meshes, specs and tensors from a stream of choices.

Shrinking moves every choice towards 0, so the simplest option stands first everywhere.
"""

import math
import random
from collections.abc import Sequence
from typing import TypeVar

from spmd_conformance.cases.choices import Choices
from spmd_conformance.cases.types import Axis, MeshCase, Spec, TensorCase
from spmd_conformance.spec.profiles import GSPMD, Profile

T = TypeVar("T")

FLOATS = ("float32", "bfloat16", "float16", "float64")
INTEGERS = ("int32", "int64", "int16", "int8", "uint8")
DTYPES = (*FLOATS, *INTEGERS, "bool")
EXACT = ("distinct", "extreme")
"""The fills for data movement."""

_AXIS_NAMES = ("x", "y", "z", "w")


class Draw:
    def __init__(self, choices: Choices, devices: int, profile: Profile) -> None:
        self._below, self.together = choices.below, choices.together
        self.devices = devices
        self.profile = profile
        self.gspmd = profile == GSPMD

    def integer(self, low: int, high: int) -> int:
        return low if low == high else low + self._below(high - low + 1)

    def pick(self, options: Sequence[T]) -> T:
        return options[self.integer(0, len(options) - 1)]

    def one_in(self, odds: int) -> bool:
        return self._below(odds) == odds - 1

    def shuffled(self, items: Sequence[T]) -> list[T]:
        rest = list(items)
        return [rest.pop(self.integer(0, len(rest) - 1)) for _ in items]

    def salt(self) -> int:
        return self.integer(0, 255)

    def mesh(self, axes: Sequence[int] = ()) -> MeshCase:
        """A mesh over all devices, with one of the given numbers of axes."""
        # The time that DTensor takes to plan an operation grows exponentially with the axes.
        axes = axes or ((1, 2, 2, 2, 3, 3, 4) if self.gspmd else (1, 1, 2, 2, 2, 2, 3))
        shape = [1] * self.pick(axes)
        for factor in _prime_factors(self.devices):
            # Unused axes get two tickets, or most meshes would have one real axis.
            unused = [axis for axis, size in enumerate(shape) if size == 1]
            shape[self.pick([*range(len(shape)), *unused, *unused])] *= factor
        devices = list(range(self.devices))
        # Each new DTensor mesh needs new process groups, so its orders are rarer and repeat.
        if self.one_in(2 if self.gspmd else 8):
            random.Random(self.integer(0, 255 if self.gspmd else 1)).shuffle(devices)
        # Names out of alphabetical order expose a backend that sorts them.
        names = self.pick([_AXIS_NAMES, _AXIS_NAMES[::-1], None] if self.gspmd else [_AXIS_NAMES])
        return MeshCase(tuple(shape), names and names[: len(shape)], tuple(devices))

    def mesh_for_many_operations(self) -> MeshCase:
        return self.mesh(() if self.gspmd else (1, 2, 2))

    def mesh_beside(self, other: TensorCase) -> MeshCase | None:
        """The mesh of a second operand. DTensor has no operations across meshes."""
        return self.mesh() if self.gspmd and self.one_in(3) else other.mesh

    def spec(self, mesh: MeshCase, rank: int, *, split: bool = False) -> Spec:
        """With `split`, some dimension is really split, where mesh and rank allow it."""
        order: Sequence[int] = range(len(mesh.shape))
        largest = mesh.shape.index(max(mesh.shape))
        if self.gspmd:  # DTensor nests the axes of a dimension in mesh order only.
            order = self.shuffled(order)
        dimensions: list[list[int]] = [[] for _ in range(rank)]
        for axis in order:
            if dimensions and ((split and axis == largest) or self._below(4)):
                self.pick(dimensions).append(axis)
        return self.spell(mesh, dimensions)

    def spell(self, mesh: MeshCase, dimensions: Sequence[Sequence[int]]) -> Spec:
        """Writes axes by name, by index or mixed, and a lone axis bare or as a tuple."""
        style = self.pick(["name", "name", "index", "index", "mixed", "tupled"])

        def written(axis: int) -> Axis:
            by_index = style == "index" or (style == "mixed" and axis % 2)
            return axis if by_index or mesh.names is None else mesh.names[axis]

        entries = [tuple(written(axis) for axis in axes) for axes in dimensions]
        return tuple(e[0] if len(e) == 1 and style != "tupled" else e or None for e in entries)

    def shape(self, parts: Sequence[int], even: bool | None = None) -> tuple[int, ...]:
        """Sizes for dimensions split into `parts`. Uneven sizes reach short and empty tiles."""
        if even is None:
            even = not self.one_in(2)
        return tuple(
            count * self.integer(1, 3) if even or count == 1 else self.integer(1, 2 * count + 1)
            for count in parts
        )

    def tensor(
        self,
        *,
        ranks: Sequence[int] = (1, 2, 2, 3, 0),
        dtypes: Sequence[str] = DTYPES,
        fills: Sequence[str] = EXACT,
        mesh: MeshCase | None = None,
        spec: Spec | None = None,
        shape: Sequence[int] | None = None,
        even: bool | None = None,
        split: bool = False,
        pending: bool = False,
    ) -> TensorCase:
        """A sharded tensor; what is not given is drawn. With `pending`, it sometimes is."""
        mesh = mesh or self.mesh()
        if spec is None:
            rank = self.pick([r for r in ranks if r or not split]) if shape is None else len(shape)
            spec = self.spec(mesh, rank, split=split)
        return TensorCase(
            shape=self.shape(mesh.parts(spec), even) if shape is None else tuple(shape),
            dtype=self.pick(dtypes),
            mesh=mesh,
            spec=spec,
            fill=self.pick(fills),
            salt=self.salt(),
            held=self.pick(["plain", "wrapper"]) if self.gspmd else "wrapper",
            pending=pending and self.gspmd and self.one_in(4),
        )

    def beside(self, other: TensorCase, *, split: bool = False) -> TensorCase:
        """A tensor of the same shape and dtype, with other values and a layout of its own."""
        drawn = self.tensor(
            dtypes=[other.dtype],
            fills=[other.fill],
            mesh=self.mesh_beside(other),
            shape=other.shape,
            split=split,
        )
        return drawn._replace(salt=other.salt + 1 + drawn.salt)

    def divisor(self) -> int:
        """A number that divides the device count: mostly neither 1 nor the count itself."""
        proper = [size for size in range(2, self.devices) if self.devices % size == 0]
        return self.pick([self.devices, *proper * 4, 1])


def _prime_factors(number: int) -> list[int]:
    for factor in range(2, math.isqrt(number) + 1):
        if number % factor == 0:
            return [factor, *_prime_factors(number // factor)]
    return [number] if number > 1 else []
