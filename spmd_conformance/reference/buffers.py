"""The memory of a sharded tensor: one buffer per device."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from spmd_conformance.reference.mesh import Sharding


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
        return cls(whole.shape, sharding, copies, annotated)

    def gather(self) -> torch.Tensor:
        """The whole value, in new memory, from the first holder of each tile."""
        if not self.sharding.split:
            return self.on_device[0].clone(memory_format=torch.contiguous_format)
        whole = self.on_device[0].new_empty(self.shape)
        for first, *_ in self.sharding.holders.values():
            whole[self.sharding.index(first, self.shape)] = self.on_device[first]
        return whole

    def store(self, whole: torch.Tensor) -> None:
        """Overwrites every device's tile in place."""
        for device, buffer in enumerate(self.on_device):
            buffer.copy_(whole[self.sharding.index(device, self.shape)])

    def lay_out(self, sharding: Sharding, annotated: bool = True) -> None:
        self.on_device = Buffers.scatter(self.gather(), sharding).on_device
        self.sharding, self.annotated = sharding, annotated


def replicated(sharding: Sharding, shape: Sequence[int]) -> Sharding:
    """No split, on the same mesh."""
    return Sharding(sharding.mesh, ((),) * len(shape))
