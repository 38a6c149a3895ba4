"""Connects spmd_tiles to the conformance suite. What is left out is reported as unsupported."""

from torch import Tensor

from spmd_conformance.api import (
    GSPMD,
    Backend,
    Devices,
    MeshCase,
    Placements,
    Reading,
    Setup,
    Spec,
    reading_of,
    shard_of,
)
from spmd_tiles import Grid, Layout, TiledTensor, use_devices

# How a repro script spells the methods below.
SCRIPT_SOURCE = {
    "preamble": "import torch\nfrom spmd_tiles import Grid, TiledTensor, use_devices",
    "spmd": "use_devices($devices)\nline = Grid(tuple(range($devices)), ($devices,))\n$body",
    "mesh": "Grid(tuple($ids), $shape, $names)",
    "to_device": "TiledTensor($host, line.layout([None] * $host.dim()))",
    "shard": "$tensor.retile_($mesh.layout($spec))",
    "clear_sharding": "$tensor.retile_(line.layout([None] * $tensor.dim()))",
    "sync": "",
    "held": "next(t.content for t in $tensor.tiles if t.device == $device)",
    "label": "str($tensor.tiling)",
    "to_host": "$tensor.assemble()",
    "full_tensor": "$tensor.assemble()",
}


class TilesBackend(Backend):
    profile = GSPMD
    packages = ("spmd-tiles", "torch")
    family = "tiles"

    def script_source(self) -> dict[str, str]:
        return SCRIPT_SOURCE

    def start(self, setup: Setup) -> Devices:
        self._count = setup.devices or 1
        use_devices(self._count)
        return Devices("CPU", tuple(f"CPU:{i}" for i in range(self._count)), emulated=True)

    def _everywhere(self, tensor: Tensor) -> Layout:
        return Grid(tuple(range(self._count)), (self._count,)).layout([None] * tensor.dim())

    def to_device(self, host: Tensor) -> Tensor:
        return TiledTensor(host, self._everywhere(host))

    def shard(self, tensor: TiledTensor, mesh: MeshCase, spec: Spec) -> Tensor:
        return tensor.retile_(Grid(mesh.devices, mesh.shape, mesh.names).layout(spec))

    def clear_sharding(self, tensor: TiledTensor) -> Tensor:
        return tensor.retile_(self._everywhere(tensor))

    def read(self, tensor: TiledTensor) -> Reading:
        shards = [shard_of(t.device, t.window, t.copy, t.buffer) for t in tensor.tiles]
        return reading_of(tensor, shards, self.label(tensor))

    def label(self, tensor: TiledTensor) -> str:
        return str(tensor.tiling)

    def to_host(self, tensor: TiledTensor) -> Tensor:
        return tensor.assemble()

    def full_tensor(self, tensor: TiledTensor) -> Tensor:
        return tensor.assemble()

    def placements(self, tensor: TiledTensor) -> Placements:
        split = {axis: dim for dim, axes in enumerate(tensor.tiling.axes) for axis in axes}
        return tuple(split.get(axis) for axis in range(len(tensor.tiling.grid.shape)))

    def redistribute(self, tensor: TiledTensor, mesh: MeshCase, placements: Placements) -> Tensor:
        spec = tuple(
            tuple(axis for axis, split in enumerate(placements) if split == dim)
            for dim in range(tensor.dim())
        )
        return self.shard(tensor.clone(), mesh, spec)
