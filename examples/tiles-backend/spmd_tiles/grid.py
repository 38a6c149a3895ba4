"""Grids of devices, and which part of a tensor each device gets."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import torch


def use_devices(count: int) -> None:
    """Sets how many devices there are, once per process."""
    Grid.device_count = count


@dataclass(frozen=True)
class Grid:
    device_count: ClassVar[int] = 1

    devices: tuple[int, ...]
    shape: tuple[int, ...]
    names: tuple[str, ...] | None = None

    def __post_init__(self) -> None:
        if sorted(self.devices) != list(range(self.device_count)):
            raise ValueError(f"a grid holds each device once, not {self.devices}")
        if math.prod(self.shape) != self.device_count:
            raise ValueError(f"a grid of shape {self.shape} cannot hold devices {self.devices}")
        names = range(len(self.shape)) if self.names is None else self.names
        if not len(set(names)) == len(names) == len(self.shape):
            raise ValueError(f"each axis needs a name of its own, not {self.names}")

    def layout(self, spec: Sequence[object]) -> "Layout":
        """`spec` gives each dimension None, an axis, or a tuple of axes."""
        entries = [() if e is None else e if isinstance(e, tuple) else (e,) for e in spec]
        axes = tuple(tuple(map(self._axis, entry)) for entry in entries)
        used = sum(axes, ())
        if len(set(used)) < len(used):
            raise ValueError(f"{spec} uses an axis twice")
        return Layout(self, axes)

    def _axis(self, axis: object) -> int:
        for index in range(len(self.shape)):
            if axis == index or (self.names and axis == self.names[index]):
                return index
        raise ValueError(f"the grid has no axis {axis!r}")


@dataclass(frozen=True)
class Layout:
    grid: Grid
    axes: tuple[tuple[int, ...], ...]
    """The axes that split each dimension, outermost first."""

    @property
    def cuts(self) -> list[int]:
        return [math.prod(self.grid.shape[axis] for axis in group) for group in self.axes]

    def _axis_order(self) -> list[int]:
        used = sum(self.axes, ())
        return [*used, *(axis for axis in range(len(self.grid.shape)) if axis not in used)]

    def holders(self) -> list[list[int]]:
        """For each tile in row-major order, the devices that hold it."""
        if math.prod(self.cuts) == 1:  # "{replicated}" names no order.
            return [sorted(self.grid.devices)]
        grid = torch.tensor(self.grid.devices).reshape(self.grid.shape)
        return grid.permute(self._axis_order()).reshape(math.prod(self.cuts), -1).tolist()

    def __str__(self) -> str:
        """As XLA prints it: in the short iota form, if the grid's devices count upwards."""
        holders = self.holders()
        if len(holders) == 1:
            return "{replicated}"
        if list(self.grid.devices) == sorted(self.grid.devices):
            devices = f"<=[{_commas(self.grid.shape)}]T({_commas(self._axis_order())})"
        else:
            devices = _commas([device for group in holders for device in group])
        if (copies := len(holders[0])) == 1:
            return f"{{devices=[{_commas(self.cuts)}]{devices}}}"
        return f"{{devices=[{_commas([*self.cuts, copies])}]{devices} last_tile_dim_replicate}}"


def _commas(numbers: Sequence[int]) -> str:
    return ",".join(map(str, numbers))
