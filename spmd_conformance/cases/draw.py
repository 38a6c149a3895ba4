"""Builds meshes, specs and tensors from a stream of choices.

Shrinking moves every choice towards 0, so the simplest option stands first everywhere.
"""

import math
import random
from collections.abc import Sequence
from typing import TypeVar

from spmd_conformance.cases.choices import Choices
from spmd_conformance.cases.types import Axis, MeshCase, Spec, TensorCase, itemsize
from spmd_conformance.spec.features import EVERYTHING, OF_DTYPE, Features
from spmd_conformance.spec.profiles import GSPMD, Profile

T = TypeVar("T")

FLOATS = ("float32", "bfloat16", "float16", "float64")
INTEGERS = ("int32", "int64", "int16", "int8", "uint8")
DTYPES = (*FLOATS, *INTEGERS, "bool")
EXACT = ("distinct", "extreme", "wide")
"""The fills for data movement."""
MEMORY = ("transposed", "sliced", "offset", "expanded", "channels-last", "narrowed")

SMALL = ("small",)
MEDIUM = (*SMALL * 3, "around 8", "around 128")
LONG = (*SMALL * 2, *MEDIUM, "around 1024")
ANY_SIZE = (*LONG * 6, "huge")
"""Devices work in tiles, so one dimension of each shard may lie on either side of their sizes."""

LENGTHS = {
    "around 8": (9, 9, 8, 7, 17),
    "around 128": (129, 129, 128, 127, 200),
    "around 1024": (1025, 1025, 1024, 1023, 1500),
    "around 65536": (65537, 65536),
}
_HUGE_ELEMENTS, _HUGE_BYTES = 600_000, 2_200_000
_MAX_DEVICES_FOR_HUGE = 8
_MAX_ELEMENTS = 1 << 17
_AXIS_NAMES = ("x", "y", "z", "w")


class Draw:
    """It draws only the features that are `allowed`, unless a test leaves it no other option."""

    def __init__(
        self,
        choices: Choices,
        devices: int,
        profile: Profile,
        allowed: Features = EVERYTHING,
        deep: bool = False,
    ) -> None:
        self._below, self.together = choices.below, choices.together
        self.devices, self.profile, self.allowed = devices, profile, allowed
        self.gspmd, self.deep = profile == GSPMD, deep

    def integer(self, low: int, high: int) -> int:
        return low + self._below(high - low + 1)

    def pick(self, options: Sequence[T], trait: str | None = None) -> T:
        """The options of a named trait are covered by plan, alone and in pairs with others."""
        return options[self._below(len(options), (trait, options) if trait else None)]

    def one_in(self, odds: int, trait: str | None = None) -> bool:
        return self.pick([False] * (odds - 1) + [True], trait)

    def feature(self, name: str, odds: int) -> bool:
        return name in self.allowed and self.one_in(odds)

    def dtype(self, options: Sequence[str] = DTYPES) -> str:
        claimed = [dtype for dtype in options if OF_DTYPE.get(dtype) in (None, *self.allowed)]
        return self.pick(claimed or options, "dtype")

    def held(self, odds_of_wrapper: int = 2) -> str:
        return "wrapper" if not self.gspmd or self.feature("wrapper", odds_of_wrapper) else "plain"

    def memory(self, kinds: Sequence[str] = MEMORY) -> str:
        return self.pick(kinds, "memory") if self.feature("non-contiguous", 4) else "contiguous"

    def shuffled(self, items: Sequence[T]) -> list[T]:
        rest = list(items)
        return [rest.pop(self.integer(0, len(rest) - 1)) for _ in items]

    def salt(self) -> int:
        return self.integer(0, 255)

    def mesh(self, axes: Sequence[int] = ()) -> MeshCase:
        """A mesh over all devices, with one of the given numbers of axes."""
        # The time that DTensor takes to plan an operation grows exponentially with the axes.
        axes = axes or ((1, 2, 2, 2, 3, 3, 4) if self.gspmd else (1, 1, 2, 2, 2, 2, 3))
        if "many-axes" not in self.allowed:
            axes = [count for count in axes if count < 3] or axes
        shape = [1] * self.pick(axes, "mesh axes")
        for factor in _prime_factors(self.devices):
            # Unused axes get more tickets, or most meshes would have one real axis.
            unused = [axis for axis, size in enumerate(shape) if size == 1]
            shape[self.pick([*range(len(shape)), *unused * 4])] *= factor
        devices = list(range(self.devices))
        # Each new DTensor mesh needs new process groups, so its orders are rarer and repeat.
        if self.feature("device-order", 2 if self.gspmd else 8):
            random.Random(self.integer(0, 255 if self.gspmd else 1)).shuffle(devices)
        # Names out of alphabetical order expose a backend that sorts them.
        names = self.pick([_AXIS_NAMES, _AXIS_NAMES[::-1], None] if self.gspmd else [_AXIS_NAMES])
        return MeshCase(tuple(shape), names and names[: len(shape)], tuple(devices))

    def mesh_for_many_operations(self) -> MeshCase:
        return self.mesh(() if self.gspmd else (1, 2, 2))

    def mesh_beside(self, other: TensorCase) -> MeshCase | None:
        """The mesh of a second operand. DTensor has no operations across meshes."""
        return self.mesh() if self.gspmd and self.one_in(3, "another mesh") else other.mesh

    def spec(
        self, mesh: MeshCase, rank: int, *, split: bool = False, sizes: Sequence[int | None] = ()
    ) -> Spec:
        """With `split`, some dimension is really split, where the mesh and the tensor allow it.

        A dimension whose size is given is split unevenly only where that feature is drawn.
        """
        dimensions: list[list[int]] = [[] for _ in range(rank)]
        uneven = any(sizes) and self.feature("uneven", 2)
        left = [None if uneven else size for size in sizes] or [None] * rank
        largest = mesh.shape.index(max(mesh.shape))
        for axis in sorted(range(len(mesh.shape)), key=lambda axis: axis != largest):
            fitting = [dim for dim in range(rank) if not (left[dim] or 0) % mesh.shape[axis]]
            unsplit = [] if split and axis == largest and fitting else [None] * max(rank - 1, 1)
            if (dim := self.pick([*unsplit, *fitting * (3 - min(rank, 2))], "split")) is not None:
                dimensions[dim].append(axis)
                left[dim] = (size := left[dim]) and size // mesh.shape[axis]
        # DTensor nests the axes of a dimension in mesh order only.
        order = self.shuffled if self.gspmd else sorted
        return self.spell(mesh, [order(sorted(axes)) for axes in dimensions])

    def spell(self, mesh: MeshCase, dimensions: Sequence[Sequence[int]]) -> Spec:
        """Writes axes by name, by index or mixed, and a lone axis bare or as a tuple."""
        style = self.pick(["name", "name", "index", "index", "mixed", "tupled"])

        def written(axis: int) -> Axis:
            by_index = style == "index" or (style == "mixed" and axis % 2)
            return axis if by_index or mesh.names is None else mesh.names[axis]

        entries = [tuple(written(axis) for axis in axes) for axes in dimensions]
        return tuple(e[0] if len(e) == 1 and style != "tupled" else e or None for e in entries)

    def shape(
        self,
        parts: Sequence[int],
        even: bool | None = None,
        sizes: Sequence[str] = SMALL,
        dtype: str = "float32",
    ) -> tuple[int, ...]:
        """Sizes for dimensions split into `parts`. Uneven sizes reach short and empty tiles."""
        if even is None:
            even = not self.feature("uneven", 2)
        shape = [
            count * self.integer(1, 3) if even or count == 1 else self.integer(1, 2 * count + 1)
            for count in parts
        ]
        if self.devices > _MAX_DEVICES_FOR_HUGE:
            sizes = [size for size in sizes if size != "huge"]
        if shape and (size := self.pick(sizes, "size")) != "small":
            dim = self.pick(range(len(shape)), "long dimension")
            length = self.pick(LENGTHS[size]) if size in LENGTHS else 1024
            if math.prod(shape) * length > _MAX_ELEMENTS:
                shape = list(map(min, shape, parts))
            shape[dim] = parts[dim]
            if size == "huge":
                length = max(_HUGE_ELEMENTS, _HUGE_BYTES // itemsize(dtype)) // math.prod(shape)
            shape[dim] = shape[dim] * length - (not even)
        return tuple(shape)

    def tensor(
        self,
        *,
        ranks: Sequence[int] = (1, 2, 2, 3, 0),
        dtypes: Sequence[str] = DTYPES,
        fills: Sequence[str] = EXACT,
        sizes: Sequence[str] = ANY_SIZE,
        mesh: MeshCase | None = None,
        spec: Spec | None = None,
        shape: Sequence[int] | None = None,
        even: bool | None = None,
        split: bool = False,
        pending: bool = False,
        memory: Sequence[str] = MEMORY[:3],
    ) -> TensorCase:
        """A sharded tensor; what is not given is drawn. With `pending`, it sometimes is."""
        mesh, dtype = mesh or self.mesh(), self.dtype(dtypes)
        if spec is None and shape is None:
            rank = self.pick([rank for rank in ranks if rank or not split], "rank")
            spec = self.spec(mesh, rank, split=split)
        elif spec is None:
            spec = self.spec(mesh, len(shape or ()), split=split, sizes=shape or ())
        return TensorCase(
            shape=self.shape(mesh.parts(spec), even, sizes, dtype) if shape is None else (*shape,),
            dtype=dtype,
            mesh=mesh,
            spec=spec,
            fill=self.pick(fills, "fill"),
            salt=self.salt(),
            held=self.held(),
            pending=pending and self.gspmd and self.one_in(4, "pending"),
            memory=self.memory(memory),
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
        return drawn.other_values(other.salt + 1)

    def divisor(self) -> int:
        """A number that divides the device count: mostly neither 1 nor the count itself."""
        proper = [size for size in range(2, self.devices) if self.devices % size == 0]
        return self.pick([self.devices, *proper * 4, 1])


def _prime_factors(number: int) -> list[int]:
    for factor in range(2, math.isqrt(number) + 1):
        if number % factor == 0:
            return [factor, *_prime_factors(number // factor)]
    return [number] if number > 1 else []
