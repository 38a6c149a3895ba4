"""What a program returns: each helper reads something, and says how much of it is demanded."""

from collections.abc import Callable
from typing import Literal, NamedTuple

from torch import Tensor

from spmd_conformance.backends.protocol import Backend, Unsupported
from spmd_conformance.backends.readings import Reading, unsplit_reading

Match = Literal["bits", "exact", "close"]
"""bits: data movement, where even the sign of zero survives. exact: arithmetic on small integers,
equal as numbers. close: within the tolerance of the dtype and the device."""


class Observed(NamedTuple):
    reading: Reading
    match: Match
    layout_demanded: bool


class Label(NamedTuple):
    text: str
    shape: tuple[int, ...]


def laid_out(spmd: Backend, tensor: Tensor | None, match: Match = "bits") -> Observed | None:
    """Each device must hold what it holds in the reference."""
    return None if tensor is None else Observed(spmd.read(tensor), match, True)


def valued(spmd: Backend, tensor: Tensor | None, match: Match = "bits") -> Observed | None:
    """Any layout will do, if every shard holds the values that its indices claim."""
    return None if tensor is None else Observed(spmd.read(tensor), match, False)


def on_host(tensor: Tensor, match: Match = "bits") -> Observed:
    if tensor.device.type != "cpu":
        raise TypeError(f"expected a host tensor, but it is on {tensor.device}")
    return Observed(unsplit_reading(tensor), match, False)


def announced(spmd: Backend, tensor: Tensor) -> Label:
    """The layout that the backend reports before any sync."""
    return Label(spmd.label(tensor), tuple(tensor.shape))


def refused(attempt: Callable[[], object]) -> bool:
    try:
        attempt()
    except Unsupported:
        raise
    except Exception:
        return True
    return False
