"""What must hold of an output of a program's body."""

from typing import Literal, NamedTuple

Match = Literal["bits", "exact", "close"]
"""bits: data movement, where even the sign of zero survives. exact: arithmetic on small integers,
equal as numbers. close: other arithmetic, equal but for rounding."""

BY_FALLBACK = "by CPU fallback"
"""An output of this name, which is None, says that the backend left an operator to the host."""


class Demand(NamedTuple):
    output: Literal["tensor", "host tensor", "label", "snapshot", "result", "attempt"]
    """What kind of thing the output is, and so how it is read."""
    match: Match = "bits"
    layout: bool = False


def same_layout(match: Match = "bits") -> Demand:
    """Each device holds what it holds in the reference."""
    return Demand("tensor", match, layout=True)


def same_values(match: Match = "bits") -> Demand:
    """Any layout will do, if every shard holds the values that its indices claim."""
    return Demand("tensor", match)


def same_on_host(match: Match = "bits") -> Demand:
    return Demand("host tensor", match)


def same_label() -> Demand:
    """The layout that the backend reports, with no sync. Put it before the outputs that sync."""
    return Demand("label", layout=True)


def same_snapshot(layout: bool = True) -> Demand:
    """For one leaf of a sharded CPU state dict."""
    return Demand("snapshot", layout=layout)


def same_result() -> Demand:
    """The output is a lambda that gives a plain value. Scripts show its expression."""
    return Demand("result")


def raises() -> Demand:
    """The output is a lambda, and calling it raises."""
    return Demand("attempt")
