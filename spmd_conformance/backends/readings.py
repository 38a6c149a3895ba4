"""What is read back from a backend, as plain data."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

Index = tuple[tuple[int, int], ...]
"""Start and stop in each dimension."""

HOST = -1
"""The device number of a value in host memory."""


class Shard(NamedTuple):
    device: int
    indices: Index
    replica: int | None
    """None if the backend has no replica ids."""
    dtype: str
    data: np.ndarray
    """As the device holds it, padding included."""
    positions: tuple[tuple[int, ...], ...] | None = None
    """For a strided shard, which is no slice: the indices that it holds in each dimension."""


class Reduction(NamedTuple):
    """The shards of each group of devices are the terms of a reduction that has not run yet."""

    op: str
    """As that of `Partial`. For any other, only the backend's `to_host` is checked."""
    groups: tuple[tuple[int, ...], ...]


class Reading(NamedTuple):
    shape: tuple[int, ...]
    dtype: str
    shards: tuple[Shard, ...]
    """Those of this process's devices."""
    label: str
    """The HLO sharding string that the backend reports, or "" if it has none."""
    reductions: tuple[Reduction, ...] = ()


def shard_of(
    device: int, indices: Sequence[slice | Sequence[int]], replica: int | None, data: torch.Tensor
) -> Shard:
    """For each dimension, `indices` has a slice or, if that cannot say it, a list."""
    # numpy has no bfloat16, and float32 holds each of its values exactly.
    dtype = torch.float32 if data.dtype == torch.bfloat16 else data.dtype
    held = [range(int(i.start), int(i.stop)) if isinstance(i, slice) else i for i in indices]
    bounds = tuple(
        (i.start, i.stop) if isinstance(i, range) else (min(i, default=0), max(i, default=-1) + 1)
        for i in held
    )
    positions = None if all(isinstance(i, range) for i in held) else tuple(map(tuple, held))
    # Copied first: a storage that numpy has seen cannot be resized, as FSDP's must be.
    own = data.detach().to(dtype, copy=True, memory_format=torch.contiguous_format)
    array = own.numpy(force=True)
    return Shard(device, bounds, replica, dtype_name(data.dtype), array, positions)


def reading_of(
    tensor: torch.Tensor,
    shards: Sequence[Shard],
    label: str = "",
    reductions: Sequence[Reduction] = (),
) -> Reading:
    dtype = dtype_name(tensor.dtype)
    return Reading(tuple(tensor.shape), dtype, tuple(shards), label, tuple(reductions))


def reduction_along(op: str, devices: torch.Tensor, axis: int) -> Reduction:
    """`devices` has the shape of the mesh."""
    rows = devices.movedim(axis, -1).reshape(-1, devices.shape[axis])
    return Reduction(op, tuple(map(tuple, rows.tolist())))


def unsplit_reading(value: torch.Tensor, devices: Sequence[int] = (HOST,)) -> Reading:
    """A value that has no shards to read, and is whole on each of `devices`."""
    shard = shard_of(HOST, everything(value.shape), None, value)
    return reading_of(value, [shard._replace(device=device) for device in devices])


def everything(shape: Sequence[int]) -> list[slice]:
    return [slice(0, size) for size in shape]


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")
