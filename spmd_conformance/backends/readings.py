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


class Reading(NamedTuple):
    shape: tuple[int, ...]
    dtype: str
    shards: tuple[Shard, ...]
    """Those of this process's devices."""
    label: str
    """The HLO sharding string that the backend reports, or "" if it has none."""


def shard_of(
    device: int, indices: Sequence[slice], replica: int | None, data: torch.Tensor
) -> Shard:
    # numpy has no bfloat16, and float32 holds each of its values exactly.
    widened = data.float() if data.dtype == torch.bfloat16 else data
    bounds = tuple((int(span.start), int(span.stop)) for span in indices)
    return Shard(device, bounds, replica, dtype_name(data.dtype), widened.numpy(force=True).copy())


def reading_of(tensor: torch.Tensor, shards: Sequence[Shard], label: str = "") -> Reading:
    return Reading(tuple(tensor.shape), dtype_name(tensor.dtype), tuple(shards), label)


def unsplit_reading(value: torch.Tensor, devices: Sequence[int] = (HOST,)) -> Reading:
    """A value that has no shards to read, and is whole on each of `devices`."""
    shard = shard_of(HOST, everything(value.shape), None, value)
    return reading_of(value, [shard._replace(device=device) for device in devices])


def everything(shape: Sequence[int]) -> list[slice]:
    return [slice(0, size) for size in shape]


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")
