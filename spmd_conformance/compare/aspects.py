"""The ways in which a reading can differ from the reference's. Each gives a sentence, or None."""

from collections import defaultdict
from typing import Any

import numpy as np

from spmd_conformance.backends.readings import HOST, Index, Reading, Shard
from spmd_conformance.compare.hlo import places


def shape(expected: Reading, observed: Reading) -> str | None:
    if expected.shape != observed.shape:
        return f"expected shape {list(expected.shape)}, observed {list(observed.shape)}"
    return None


def dtype(expected: Reading, observed: Reading) -> str | None:
    for name in (observed.dtype, *(shard.dtype for shard in observed.shards)):
        if name != expected.dtype:
            return f"expected {expected.dtype}, observed {name}"
    return None


def shards(expected: Reading, observed: Reading) -> str | None:
    """One shard per device, each large enough for its indices, and together covering all."""
    wanted, seen = (
        # Each of a backend's processes has its own copy of a host value.
        sorted(s.device for s in r.shards if s.device != HOST) or ["the host"][: len(r.shards)]
        for r in (expected, observed)
    )
    if wanted != seen:
        return f"expected shards on {wanted}, observed on {seen}"
    covered = np.zeros(observed.shape, bool)
    for shard in observed.shards:
        if not len(shard.indices) == shard.data.ndim == len(observed.shape) or not all(
            0 <= start <= stop <= size and stop - start <= held
            for (start, stop), size, held in zip(
                shard.indices, observed.shape, shard.data.shape, strict=True
            )
        ):
            held = list(shard.data.shape)
            return f"device {shard.device} claims {span(shard.indices)} but holds shape {held}"
        covered[_slices(shard.indices)] = True
    if not covered.all():
        return f"no device holds element {np.argwhere(~covered)[0].tolist()}"
    return None


def layout(expected: Reading, observed: Reading) -> str | None:
    wanted = {shard.device: shard for shard in expected.shards}
    for shard in observed.shards:
        right = wanted[shard.device]
        both_empty = right.data.size == shard.data.size == 0
        if right.indices != shard.indices and not both_empty:
            holds = f"device {shard.device} holds {span(shard.indices)}, not {span(right.indices)}"
            everywhere = len({other.indices for other in observed.shards}) == 1
            return f"it is replicated: {holds}" if everywhere else holds
        if right.data.shape != shard.data.shape:
            sizes = f"{list(shard.data.shape)}, not {list(right.data.shape)}"
            return f"device {shard.device} has a buffer of shape {sizes}"
    return None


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
    holders: dict[Index, list[int]] = defaultdict(list)
    for shard in observed.shards:
        if shard.replica is not None and unpadded(shard).size:
            holders[shard.indices].append(shard.replica)
        elif shard.replica is None and observed.label:
            return f"device {shard.device} reports no replica id"
    for indices, ids in holders.items():
        if sorted(ids) != list(range(len(ids))):
            return f"the holders of {span(indices)} have replica ids {ids}"
    return None


def values(
    expected: Reading, observed: Reading, tolerance: float = 0, signed_zeros: bool = False
) -> str | None:
    """`tolerance` is relative to the largest expected value, or to 1 if that is smaller."""
    whole = np.zeros(expected.shape, expected.shards[0].data.dtype)
    for shard in expected.shards:
        whole[_slices(shard.indices)] = unpadded(shard)
    margin = tolerance and tolerance * np.abs(whole[np.isfinite(whole)]).max(initial=1)
    # Replicas may rightly differ, as DTensor's unsummed gradients do.
    own = {(shard.device, shard.indices): unpadded(shard) for shard in expected.shards}
    for shard in observed.shards:
        right = own.get((shard.device, shard.indices), whole[_slices(shard.indices)])
        seen = unpadded(shard)
        same = (right == seen) | ((right != right) & (seen != seen))
        if margin:
            same |= np.isclose(seen, right, rtol=0, atol=margin)
        if signed_zeros:
            same &= (right != 0) | (np.signbit(right) == np.signbit(seen))
        if not same.all():
            first = tuple(np.argwhere(~same)[0])
            at = [int(i) + start for i, (start, _) in zip(first, shard.indices, strict=True)]
            where = "" if shard.device == HOST else f" on device {shard.device}"
            return (
                f"element {at}{where} is {seen[first]}, not {right[first]} "
                f"({(~same).sum()} of {same.size} differ)"
            )
    return None


def zero_sign(expected: Reading, observed: Reading) -> str | None:
    return values(expected, observed, signed_zeros=True)


def unpadded(shard: Shard) -> np.ndarray:
    return shard.data[_slices(tuple((0, stop - start) for start, stop in shard.indices))]


def span(indices: Index) -> str:
    return "[" + ", ".join(f"{start}:{stop}" for start, stop in indices) + "]"


def _slices(indices: Index) -> Any:
    # Without the ellipsis, a 0-dimensional array would give a scalar.
    return (*(slice(*bounds) for bounds in indices), ...)
