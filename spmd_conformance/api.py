"""Every name that a third-party backend needs. Other modules may move; these names stay here."""

from spmd_conformance.backends.protocol import (
    Backend,
    Devices,
    Groups,
    Placements,
    Rank,
    RankFunction,
    Setup,
    State,
    Unsupported,
)
from spmd_conformance.backends.readings import Reading, Shard, reading_of, shard_of, unsplit_reading
from spmd_conformance.cases.types import MeshCase, Spec
from spmd_conformance.errors import InputError
from spmd_conformance.hardware import claim
from spmd_conformance.spec.profiles import DTENSOR, GSPMD

__all__ = [
    "DTENSOR",
    "GSPMD",
    "Backend",
    "Devices",
    "Groups",
    "InputError",
    "MeshCase",
    "Placements",
    "Rank",
    "RankFunction",
    "Reading",
    "Setup",
    "Shard",
    "Spec",
    "State",
    "Unsupported",
    "claim",
    "reading_of",
    "shard_of",
    "unsplit_reading",
]
