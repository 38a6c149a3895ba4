"""The ways in which a reading can differ from the reference's. Each gives a sentence, or None."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from spmd_conformance.backends.readings import HOST, Index, Reading, Shard
from spmd_conformance.backends.shards import (
    claim,
    extent,
    held_indices,
    region,
    span,
    unpadded,
    whole,
)
from spmd_conformance.compare.hlo import places


class WrongElement(NamedTuple):
    summary: str
    device: int
    position: tuple[int, ...]
    """In the whole tensor."""
    right: float
    margin: float


def shape(expected: Reading, observed: Reading) -> str | None:
    if expected.shape != observed.shape:
        return f"expected shape {list(expected.shape)}, observed {list(observed.shape)}"
    return None


def dtype(expected: Reading, observed: Reading) -> str | None:
    for name in (observed.dtype, *(shard.dtype for shard in observed.shards)):
        if name != expected.dtype:
            return f"expected {expected.dtype}, observed {name}"
    return None


def shards(expected: Reading, observed: Reading, padded: bool) -> str | None:
    """One shard per device, each of the size of its indices, and together covering all."""
    wanted, seen = (
        # Each of a backend's processes has its own copy of a host value.
        sorted(s.device for s in r.shards if s.device != HOST) or ["the host"][: len(r.shards)]
        for r in (expected, observed)
    )
    if wanted != seen:
        return f"expected shards on {wanted}, observed on {seen}"
    covered = np.zeros(observed.shape, bool)
    for shard in observed.shards:
        claimed, held = extent(shard), shard.data.shape
        if not len(claimed) == len(held) == len(observed.shape) or not all(
            0 <= start <= stop <= size and (wanted <= has if padded else wanted == has)
            for (start, stop), size, wanted, has in zip(
                shard.indices, observed.shape, claimed, held, strict=True
            )
        ):
            return f"device {shard.device} claims {claim(shard)} but holds shape {list(held)}"
        covered[region(shard)] = True
    if not covered.all():
        return f"no device holds element {np.argwhere(~covered)[0].tolist()}"
    return None


def layout(expected: Reading, observed: Reading) -> str | None:
    # Along an axis of one device, a reduction has nothing left to do.
    ours, theirs = (
        [(op, sorted(map(sorted, groups))) for op, groups in side.reductions if len(groups[0]) > 1]
        for side in (expected, observed)
    )
    if ours != theirs:
        said = [
            " and ".join(f"a pending {op} over {groups}" for op, groups in side)
            or "nothing pending"
            for side in (theirs, ours)
        ]
        return f"it has {said[0]}, not {said[1]}"
    wanted = {shard.device: shard for shard in expected.shards}
    for shard in observed.shards:
        right = wanted[shard.device]
        if not (_same_part(right, shard) or right.data.size == shard.data.size == 0):
            holds = f"device {shard.device} holds {claim(shard)}, not {claim(right)}"
            everywhere = len({other.indices for other in observed.shards}) == 1
            return f"it is replicated: {holds}" if everywhere else holds
        if right.data.shape != shard.data.shape:
            sizes = f"{list(shard.data.shape)}, not {list(right.data.shape)}"
            return f"device {shard.device} has a buffer of shape {sizes}"
    return None


def _same_part(first: Shard, second: Shard) -> bool:
    return (
        held_indices(first) == held_indices(second)
        if first.positions or second.positions
        else (first.indices == second.indices)
    )


def label(expected: Reading, observed: Reading) -> str | None:
    """The reported sharding agrees with the shards."""
    if not expected.label:
        return None
    try:
        claimed = places(observed.label, observed.shape, len(observed.shards))
    except ValueError as error:
        return f"cannot read the sharding {observed.label}: {error}"
    for shard in observed.shards:
        indices, replica = claimed[shard.device]
        if shard.indices != indices or shard.replica not in (replica, None):
            return (
                f"{observed.label or 'no sharding'} gives device {shard.device} {span(indices)} as "
                f"replica {replica}, but it reports {span(shard.indices)} as {shard.replica}"
            )
    return None


def replicas(expected: Reading, observed: Reading) -> str | None:
    holders: dict[tuple[Index, Any], list[int]] = defaultdict(list)
    for shard in observed.shards:
        if shard.replica is not None and unpadded(shard).size:
            holders[shard.indices, shard.positions].append(shard.replica)
        elif shard.replica is None and observed.label:
            return f"device {shard.device} reports no replica id"
    for (indices, _), ids in holders.items():
        if sorted(ids) != list(range(len(ids))):
            return f"the holders of {span(indices)} have replica ids {ids}"
    return None


def values(
    expected: Reading,
    observed: Reading,
    ranges: Iterable[tuple[Any, Any]] | None = None,
    signed_zeros: bool = False,
) -> WrongElement | None:
    """With `ranges`, one of those must hold all elements. Without, they must be equal."""
    if ranges is None:
        # Replicas may rightly differ, as DTensor's unsummed gradients do.
        own = {shard.device: shard for shard in expected.shards}
        return _wrong_element(observed, whole(expected), None, own, signed_zeros)
    wrong = None
    for middle, margin in ranges:
        if not (wrong := _wrong_element(observed, middle, margin, {}, False)):
            break
    return wrong


def _wrong_element(
    observed: Reading, middle: np.ndarray, margin: Any, own: dict[int, Shard], signed_zeros: bool
) -> WrongElement | None:
    for shard in observed.shards:
        twin, seen = own.get(shard.device), unpadded(shard)
        right = unpadded(twin) if twin and _same_part(twin, shard) else middle[region(shard)]
        same = (right == seen) | ((right != right) & (seen != seen))
        if margin is not None:
            with np.errstate(all="ignore"):
                error, limit = np.abs(seen - right), np.asarray(margin)[region(shard)]
                same |= error <= limit
        if signed_zeros:
            same &= (right != 0) | (np.signbit(right) == np.signbit(seen))
        if not same.all():
            # The clearest element is named: a script has to show it too.
            with np.errstate(all="ignore"):
                excess = 1.0 if margin is None else np.nan_to_num(error / limit, nan=np.inf)
            worst = np.unravel_index(np.argmax(np.where(same, -1, excess)), same.shape)
            at = tuple(held[i] for held, i in zip(held_indices(shard), worst, strict=True))
            where = "" if shard.device == HOST else f" on device {shard.device}"
            summary = (
                f"element {list(at)}{where} is {seen[worst]}, not {right[worst].astype(seen.dtype)}"
                f" ({(~same).sum()} of {same.size} differ)"
            )
            allowed = 0 if margin is None else float(margin[at])
            return WrongElement(summary, shard.device, at, float(right[worst]), allowed)
    return None
