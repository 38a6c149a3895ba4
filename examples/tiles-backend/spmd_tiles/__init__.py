"""Stands for a vendor's product: it lays tensors out over pretend devices, and little else."""

from spmd_tiles.grid import Grid, Layout, use_devices
from spmd_tiles.tensor import TiledTensor

__all__ = ["Grid", "Layout", "TiledTensor", "use_devices"]
