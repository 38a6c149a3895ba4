"""What sets a shrunk case apart from the simplest one of its test."""

from spmd_conformance.cases.notation import SIZES, Fact, facts
from spmd_conformance.cases.types import Case

# The other traits only follow from these, or from how a spec is spelt.
_TELLING = (
    *("dtype", "fill", "held", "memory", "reduction", "size", "multi_axis", "nested", "partial"),
    *("pending", "permuted", "strided", "uneven", "zero_size"),
)
_PLAIN = (False, "contiguous", "none", SIZES[0])


def needed_traits(least: Case, simplest: Case) -> dict[str, Fact | list[str]]:
    """As the `when` of a deviation. Shrinking would have dropped each, had the failure let it."""
    has, anyway = facts(least), facts(simplest)
    needs: dict[str, Fact | list[str]] = {}
    for name in (f"any.{trait}" for trait in _TELLING):
        if own := has.get(name, set()).difference(anyway.get(name, ()), _PLAIN):
            larger = [size for size in SIZES if size in own][-1:]
            needs[name] = [*SIZES[SIZES.index(larger[0]) :]] if larger else min(own, key=str)
    return needs
