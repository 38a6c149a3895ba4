"""Reads XLA's sharding strings, in both spellings of the device list."""

import math
import re
from typing import NamedTuple

import numpy as np

from spmd_conformance.backends.readings import Index

_TILED = re.compile(
    r"\{devices=\[(?P<grid>[\d,]+)\]"
    r"(?:(?P<listed>[\d,]+)|<=\[(?P<iota>[\d,]+)\](?:T\((?P<order>[\d,]+)\))?)"
    r"(?P<partial> last_tile_dim_replicate| last_tile_dims=\{replicated\})?"
    r"(?: shard_(?:as|like) \d+)?\}"
)


class Place(NamedTuple):
    indices: Index
    replica: int


def places(label: str, shape: tuple[int, ...], devices: int) -> list[Place]:
    """What `label` says that each device holds. Raises ValueError if it cannot be true."""
    grid, order = _parse(label.strip(), len(shape), devices)
    found = {}
    for device, (*tile, replica) in zip(order, np.ndindex(*grid), strict=True):
        steps = [-(-size // parts) for size, parts in zip(shape, grid, strict=False)]
        bounds = zip(tile, steps, shape, strict=True)
        indices = tuple((min(t * step, n), min((t + 1) * step, n)) for t, step, n in bounds)
        found[device] = Place(indices, replica)
    return [found[device] for device in range(devices)]


def _parse(label: str, rank: int, devices: int) -> tuple[list[int], list[int]]:
    """The tile counts followed by the replica count, and the devices in row-major order."""
    if label in ("", "{replicated}") or (devices == 1 and label == "{maximal device=0}"):
        return [1] * rank + [devices], list(range(devices))
    match = _TILED.fullmatch(label)
    if not match:
        raise ValueError("it is not a tiled or replicated sharding")
    grid, listed, iota, axes = (
        [int(number) for number in text.split(",")] if text else []
        for text in match.group("grid", "listed", "iota", "order")
    )
    grid += [] if match["partial"] else [1]
    if len(grid) != rank + 1 or math.prod(grid) != devices:
        raise ValueError(f"its grid does not fit {rank} dimensions on {devices} devices")
    order = listed
    if iota:
        counted = np.arange(devices).reshape(iota)
        order = (counted.transpose(axes) if axes else counted).ravel().tolist()
    if sorted(order) != list(range(devices)):
        raise ValueError("it does not name each device once")
    return grid, order
