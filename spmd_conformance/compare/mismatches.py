"""Compares a backend's observations with the reference's."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from spmd_conformance.backends.readings import Reading
from spmd_conformance.compare import aspects
from spmd_conformance.compare.hlo import places
from spmd_conformance.compare.observations import Label, Observed

TOLERANCES = {"float64": 1e-10, "float32": 2e-5, "float16": 1e-2, "bfloat16": 5e-2}
"""For "close" results, relative to the tensor's largest value."""


class Mismatch(NamedTuple):
    kind: str
    """One of `spec.failures.KINDS`."""
    subject: str
    """The name of the observation, or "" if the program as a whole failed."""
    summary: str
    detail: str = ""

    def __str__(self) -> str:
        return f"{self.subject}: {self.summary}" if self.subject else self.summary


def compare(
    expected: dict[str, Any], observed: dict[str, Any], devices: int, precision: str
) -> list[Mismatch]:
    """What is demanded is taken from the reference's side alone."""
    if not expected:
        raise ValueError("the program observes nothing, so it cannot fail")
    found = [Mismatch("result", name, "unexpected") for name in observed if name not in expected]
    for name, right in expected.items():
        if name in observed:
            differences = _differences(right, observed[name], devices, precision)
            found += [Mismatch(kind, name, summary) for kind, summary in differences]
        else:
            found.append(Mismatch("result", name, "missing"))
    return found


def tolerance_of(expected: Observed, precision: str) -> float:
    dtype = expected.reading.dtype
    if expected.match != "close" or dtype not in TOLERANCES:
        return 0
    return max(TOLERANCES[dtype], TOLERANCES[precision])


def _differences(right: Any, seen: Any, devices: int, precision: str) -> Iterator[tuple[str, str]]:
    if isinstance(right, Observed) and isinstance(seen, Observed):
        if not _identical(right.reading, seen.reading):
            yield from _reading_differences(right, seen.reading, precision)
    elif isinstance(right, Label) and isinstance(seen, Label):
        if summary := label_difference(right, seen, devices):
            yield "layout", summary
    elif summary := result_difference(right, seen):
        yield "result", summary


def label_difference(right: Label, seen: Label, devices: int) -> str | None:
    try:
        tiles = [[p.indices for p in places(*label, devices)] for label in (right, seen)]
    except ValueError as error:
        return f"cannot read the sharding {seen.text}: {error}"
    if tiles[0] != tiles[1]:
        everywhere = "it is replicated: " * (len(set(tiles[1])) == 1)
        return f"{everywhere}expected {right.text}, observed {seen.text or 'no sharding'}"
    return None


def result_difference(right: Any, seen: Any) -> str | None:
    if type(right) is type(seen) and right == seen:
        return None
    shown = ["a tensor" if isinstance(value, Observed) else repr(value) for value in (right, seen)]
    return f"expected {shown[0]}, observed {shown[1]}"


def _reading_differences(
    expected: Observed, seen: Reading, precision: str
) -> Iterator[tuple[str, str]]:
    right = expected.reading
    # The other aspects mean nothing once one of these is wrong.
    for basic in (aspects.shape, aspects.dtype, aspects.shards):
        if summary := basic(right, seen):
            yield basic.__name__, summary
            return
    if summary := aspects.values(right, seen, tolerance_of(expected, precision)):
        yield "values", summary
    elif expected.match == "bits" and (summary := aspects.zero_sign(right, seen)):
        yield "zero_sign", summary
    for aspect in (*[aspects.layout] * expected.layout_demanded, aspects.label, aspects.replicas):
        if summary := aspect(right, seen):
            yield aspect.__name__, summary


def _identical(right: Reading, seen: Reading) -> bool:
    """The common case, far cheaper than the aspects."""
    return (
        (right.shape, right.dtype, right.label) == (seen.shape, seen.dtype, seen.label)
        and len(right.shards) == len(seen.shards)
        and all(
            a[:4] == b[:4] and a.data.shape == b.data.shape and a.data.tobytes() == b.data.tobytes()
            for a, b in zip(right.shards, seen.shards, strict=True)
        )
    )
