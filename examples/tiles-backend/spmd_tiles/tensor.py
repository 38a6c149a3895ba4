"""A tensor whose data exists only as one buffer on each device."""

import itertools
import math
from typing import Any, NamedTuple

import torch

from spmd_conformance.api import Unsupported
from spmd_tiles.grid import Layout

aten = torch.ops.aten


class Tile(NamedTuple):
    device: int
    window: tuple[slice, ...]
    copy: int
    buffer: torch.Tensor
    """All of a tensor's buffers have one shape, so the last ones may end in padding."""

    @property
    def content(self) -> torch.Tensor:
        return self.buffer[tuple(slice(span.stop - span.start) for span in self.window)]


class TiledTensor(torch.Tensor):
    tiling: Layout
    tiles: list[Tile]

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, value: torch.Tensor, tiling: Layout) -> "TiledTensor":
        return torch.Tensor._make_wrapper_subclass(cls, value.shape, dtype=value.dtype)

    def __init__(self, value: torch.Tensor, tiling: Layout) -> None:
        self.tiling, self.tiles = tiling, _cut(value, tiling)

    def retile_(self, tiling: Layout) -> "TiledTensor":
        self.tiling, self.tiles = tiling, _cut(self.assemble(), tiling)
        return self

    def assemble(self) -> torch.Tensor:
        whole = torch.empty(self.shape, dtype=self.dtype)
        for tile in self.tiles:
            whole[tile.window] = tile.content
        return whole

    @property
    def data(self) -> torch.Tensor:
        return self.detach()

    @data.setter
    def data(self, source: torch.Tensor) -> None:
        """torch would accept this without a call to `__torch_dispatch__`, and move no tile."""
        raise Unsupported("spmd_tiles cannot assign to data")

    @classmethod
    def __torch_dispatch__(cls, operator: Any, types: Any, args: Any, kwargs: Any = None) -> Any:
        source, *rest = args
        if operator in (aten.add_.Tensor, aten.logical_not_.default) and not any(
            isinstance(operand, torch.Tensor) for operand in rest
        ):
            for tile in source.tiles:
                operator(tile.content, *rest, **(kwargs or {}))
            return source
        if operator not in (aten.clone.default, aten.flip.default):
            # Any other exception would make the test fail. Neither is a pass.
            raise Unsupported(f"spmd_tiles has no {operator}")
        return cls(operator(source.assemble(), *rest, **(kwargs or {})), source.tiling)


def _cut(value: torch.Tensor, tiling: Layout) -> list[Tile]:
    if len(tiling.cuts) != value.dim():
        raise ValueError(f"a layout of {len(tiling.cuts)} dimensions does not fit {value.shape}")
    extent = [math.ceil(size / cuts) for size, cuts in zip(value.shape, tiling.cuts, strict=True)]
    spans = [
        [slice(*slice(i * step, (i + 1) * step).indices(size)[:2]) for i in range(cuts)]
        for size, step, cuts in zip(value.shape, extent, tiling.cuts, strict=True)
    ]
    tiles = []
    for window, devices in zip(itertools.product(*spans), tiling.holders(), strict=True):
        for copy, device in enumerate(devices):
            tiles.append(Tile(device, window, copy, value.new_zeros(extent)))
            tiles[-1].content.copy_(value[window])
    return tiles
