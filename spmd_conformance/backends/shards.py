"""What a reading's shards hold, once padding is cut off and pending reductions have run."""

from collections.abc import Callable
from typing import Any

import numpy as np

from spmd_conformance.backends.readings import Index, Reading, Shard

_REDUCE: dict[str, Callable[..., np.ndarray]] = {
    "sum": np.sum,
    "avg": np.mean,
    "max": np.max,
    "min": np.min,
    "product": np.prod,
}


def extent(shard: Shard) -> tuple[int, ...]:
    """The shape of the part that a shard claims."""
    if shard.positions is not None:
        return tuple(map(len, shard.positions))
    return tuple(stop - start for start, stop in shard.indices)


def held_indices(shard: Shard) -> tuple[tuple[int, ...], ...]:
    return shard.positions or tuple(tuple(range(*bounds)) for bounds in shard.indices)


def region(shard: Shard) -> Any:
    """Selects that part from the whole."""
    if shard.positions is not None:
        return np.ix_(*(np.array(held, int) for held in shard.positions))
    # Without the ellipsis, a 0-dimensional array would give a scalar.
    return (*(slice(*bounds) for bounds in shard.indices), ...)


def unpadded(shard: Shard) -> np.ndarray:
    start: Any = (*map(slice, extent(shard)), ...)
    return shard.data[start]


def whole(reading: Reading) -> np.ndarray:
    value = np.zeros(reading.shape, reading.shards[0].data.dtype)
    for shard in reading.shards:
        value[region(shard)] = unpadded(shard)
    return value


def reduced(reading: Reading) -> Reading | None:
    """None if only the backend knows how to run one of the reductions."""
    if not reading.reductions:
        return reading
    if not all(reduction.op in _REDUCE for reduction in reading.reductions):
        return None
    data = {shard.device: unpadded(shard) for shard in reading.shards}
    for op, groups in reading.reductions:
        for group in groups:
            terms = np.stack([data[device] for device in group])
            with np.errstate(all="ignore"):
                data |= dict.fromkeys(group, np.asarray(_REDUCE[op](terms, 0), terms.dtype))
    shards = tuple(shard._replace(data=data[shard.device]) for shard in reading.shards)
    return reading._replace(shards=shards, reductions=())


def span(indices: Index) -> str:
    return "[" + ", ".join(f"{start}:{stop}" for start, stop in indices) + "]"


def claim(shard: Shard) -> str:
    return span(shard.indices) if shard.positions is None else str(list(map(list, shard.positions)))
