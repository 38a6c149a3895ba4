"""Compares a backend's observations with the reference's."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from spmd_conformance.backends.readings import Reading
from spmd_conformance.backends.shards import reduced, whole
from spmd_conformance.compare import aspects
from spmd_conformance.compare.hlo import places
from spmd_conformance.compare.rounding import TOLERANCES, Rounding
from spmd_conformance.programs.observations import Label, Observed


class Mismatch(NamedTuple):
    kind: str
    """One of `spec.failures.KINDS`."""
    subject: str
    """The name of the observation, or "" if the program as a whole failed."""
    summary: str
    detail: str = ""
    element: aspects.WrongElement | None = None

    def __str__(self) -> str:
        return f"{self.subject}: {self.summary}" if self.subject else self.summary


def compare(
    expected: dict[str, Any],
    observed: dict[str, Any],
    devices: int,
    padded: bool,
    rounding: Rounding,
) -> list[Mismatch]:
    """What is demanded is taken from the reference's side alone. Only `padded` shards may be
    larger than their indices."""
    if not expected:
        raise ValueError("the program observes nothing, so it cannot fail")
    found = [Mismatch("result", name, "unexpected") for name in observed if name not in expected]
    for name, right in expected.items():
        seen = observed.get(name)
        if name not in observed:
            found.append(Mismatch("result", name, "missing"))
        elif isinstance(right, Observed) and isinstance(seen, Observed):
            if seen.gathered or not _identical(right.reading, seen.reading):
                found += _tensor_differences(name, right, seen, padded, rounding)
        elif isinstance(right, Label) and isinstance(seen, Label):
            if summary := _label_difference(right, seen, devices):
                found.append(Mismatch("layout", name, summary))
        elif not (type(right) is type(seen) and right == seen):
            shown = ["a tensor" if isinstance(v, Observed) else repr(v) for v in (right, seen)]
            found.append(Mismatch("result", name, f"expected {shown[0]}, observed {shown[1]}"))
    return found


def _label_difference(right: Label, seen: Label, devices: int) -> str | None:
    try:
        tiles = [[p.indices for p in places(*label, devices)] for label in (right, seen)]
    except ValueError as error:
        return f"cannot read the sharding {seen.text}: {error}"
    if tiles[0] != tiles[1]:
        everywhere = "it is replicated: " * (len(set(tiles[1])) == 1)
        return f"{everywhere}expected {right.text}, observed {seen.text or 'no sharding'}"
    return None


def _tensor_differences(
    name: str, expected: Observed, observed: Observed, padded: bool, rounding: Rounding
) -> Iterator[Mismatch]:
    right, seen, demand = expected.reading, observed.reading, expected.demand
    # The other aspects mean nothing once one of these is wrong.
    for side in filter(None, (seen, observed.gathered)):
        for basic in (aspects.shape, aspects.dtype):
            if summary := basic(right, side):
                yield Mismatch(basic.__name__, name, summary)
                return
    if summary := aspects.shards(right, seen, padded):
        yield Mismatch("shards", name, summary)
        return
    value = reduced(right) or right
    close = demand.match == "close" and right.dtype in TOLERANCES
    for side in filter(None, (reduced(seen), observed.gathered)):
        ranges = rounding.ranges(name, whole(value), right.dtype) if close else None
        kind, wrong = "values", aspects.values(value, side, ranges)
        if not wrong and demand.match == "bits":
            kind, wrong = "zero_sign", aspects.values(value, side, signed_zeros=True)
        if wrong:
            yield Mismatch(kind, name, wrong.summary, element=wrong)
            if kind == "values":
                break
    for aspect in (*[aspects.layout] * demand.layout, aspects.label, aspects.replicas):
        if summary := aspect(right, seen):
            yield Mismatch(aspect.__name__, name, summary)


def _identical(right: Reading, seen: Reading) -> bool:
    """The common case, far cheaper than the aspects."""
    return (
        (right.shape, right.dtype, right.label) == (seen.shape, seen.dtype, seen.label)
        and right.reductions == seen.reductions
        and len(right.shards) == len(seen.shards)
        and all(
            a[:4] == b[:4]
            and a.positions == b.positions
            and a.data.shape == b.data.shape
            and a.data.tobytes() == b.data.tobytes()
            for a, b in zip(right.shards, seen.shards, strict=True)
        )
    )
