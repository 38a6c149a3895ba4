"""Arranges a layout's tiles for drawing: the first dimension runs down, the others across."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from spmd_conformance.reports.schema import Failure, Tile
from spmd_conformance.spec.depth import MAX_DEVICES

# Yellow to violet, since a reddish tile would look like the wrong one.
_FIRST_HUE, _HUES, _HUE_STEP = 50, 230, 88


class Box(NamedTuple):
    span: str
    devices: list[int]
    width: int
    hue: int
    empty: bool
    differs: bool


class Band(NamedTuple):
    height: int
    boxes: list[Box]


def blamed_device(failure: Failure) -> int | None:
    """The device on which the comparison found the first difference."""
    match = re.search(r"\bdevice (\d{1,4})\b", failure.summary)
    return int(match[1]) if match else None


def bands(tiles: Sequence[Tile], others: Sequence[Tile]) -> list[Band]:
    """A box differs if `others` has no such slice on the same devices."""
    same = {(tuple(tile.indices), tuple(tile.devices)) for tile in others}
    rows: dict[tuple[tuple[int, int], ...], list[Box]] = {}
    for tile in sorted(tiles, key=lambda tile: tile.indices)[:MAX_DEVICES]:
        down = 1 if len(tile.indices) > 1 else 0
        box = Box(
            span=f"[{', '.join(f'{start}:{stop}' for start, stop in tile.indices)}]",
            devices=tile.devices,
            width=_size(tile.indices[down:]),
            hue=_FIRST_HUE + (160 + min(tile.devices, default=0) * _HUE_STEP) % _HUES,
            empty=not _size(tile.indices),
            differs=(tuple(tile.indices), tuple(tile.devices)) not in same,
        )
        rows.setdefault(tuple(tile.indices[:down]), []).append(box)
    return [Band(_size(indices), boxes) for indices, boxes in rows.items()]


def _size(indices: Sequence[tuple[int, int]]) -> int:
    return math.prod(max(0, stop - start) for start, stop in indices[:16])
