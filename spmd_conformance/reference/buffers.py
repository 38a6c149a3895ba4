"""The memory of a sharded tensor: one buffer per device."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from spmd_conformance.reference.mesh import Sharding

_REDUCE = {
    "sum": lambda terms: terms.sum(0, dtype=terms.dtype),
    "avg": lambda terms: terms.mean(0),
    "max": lambda terms: terms.amax(0),
    "min": lambda terms: terms.amin(0),
    "product": lambda terms: terms.prod(0, dtype=terms.dtype),
}
_NEUTRAL = {"sum": 0, "product": 1}


@dataclass
class Buffers:
    """Views of one tensor share one of these, so an update through any of them shows in all."""

    shape: torch.Size
    sharding: Sharding
    on_device: list[torch.Tensor]
    """Each device's tile, without padding."""
    annotated: bool = True
    """False while the tensor is replicated only because nobody has chosen a layout."""

    @classmethod
    def scatter(cls, whole: torch.Tensor, sharding: Sharding, annotated: bool = True) -> "Buffers":
        if len(sharding.axes) != whole.dim():
            raise ValueError(f"a spec of {len(sharding.axes)} entries for {whole.dim()} dimensions")
        whole = whole.detach().contiguous()
        tiles = [
            whole[sharding.index(device, whole.shape)] if sharding.split else whole
            for device in range(sharding.mesh.size)
        ]
        copies = [tile.clone(memory_format=torch.contiguous_format) for tile in tiles]
        for axis, op in sharding.pending:
            for device, tile in enumerate(copies):
                if op in _NEUTRAL and sharding.mesh.coordinates[device][axis]:
                    tile.fill_(_NEUTRAL[op])
        return cls(whole.shape, sharding, copies, annotated)

    def gather(self) -> torch.Tensor:
        """The whole value, in new memory, from the first holder of each tile."""
        tiles = self.on_device
        for axis, op in self.sharding.pending:
            lines = [self.sharding.along(device, axis) for device in range(len(tiles))]
            tiles = [_REDUCE[op](torch.stack([tiles[d] for d in line])) for line in lines]
        if not self.sharding.split:
            return tiles[0].clone(memory_format=torch.contiguous_format)
        whole = tiles[0].new_empty(self.shape)
        for first, *_ in self.sharding.holders.values():
            whole[self.sharding.index(first, self.shape)] = tiles[first]
        return whole

    def store(self, whole: torch.Tensor) -> None:
        """Overwrites every device's tile in place."""
        tiles = Buffers.scatter(whole, self.sharding).on_device
        for buffer, tile in zip(self.on_device, tiles, strict=True):
            buffer.copy_(tile)

    def lay_out(self, sharding: Sharding, annotated: bool = True) -> None:
        self.on_device = Buffers.scatter(self.gather(), sharding).on_device
        self.sharding, self.annotated = sharding, annotated


def replicated(sharding: Sharding, shape: Sequence[int]) -> Sharding:
    """No split, on the same mesh."""
    return Sharding(sharding.mesh, ((),) * len(shape))
