"""Every name that a third-party backend needs. Other modules may move; these names stay here."""

from spmd_conformance.backends.protocol import (
    Backend,
    Devices,
    Groups,
    Hosts,
    Rank,
    RankFunction,
    RanksFailed,
    Setup,
    State,
    Unsupported,
)
from spmd_conformance.backends.readings import (
    Reading,
    Reduction,
    Shard,
    reading_of,
    reduction_along,
    shard_of,
    unsplit_reading,
)
from spmd_conformance.cases.types import MeshCase, Partial, Placements, Spec, Strided
from spmd_conformance.errors import InputError
from spmd_conformance.hardware import claim
from spmd_conformance.spec.profiles import DTENSOR, GSPMD

__all__ = [
    "DTENSOR",
    "GSPMD",
    "Backend",
    "Devices",
    "Groups",
    "Hosts",
    "InputError",
    "MeshCase",
    "Partial",
    "Placements",
    "Rank",
    "RankFunction",
    "RanksFailed",
    "Reading",
    "Reduction",
    "Setup",
    "Shard",
    "Spec",
    "State",
    "Strided",
    "Unsupported",
    "claim",
    "reading_of",
    "reduction_along",
    "shard_of",
    "unsplit_reading",
]
