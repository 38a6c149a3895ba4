"""The list of tests, and a digest of the code behind them, both readable without torch."""

import hashlib
from functools import cache
from pathlib import Path

import msgspec

from spmd_conformance.locations import PACKAGE, SUITES
from spmd_conformance.spec.depth import Depth, case_count
from spmd_conformance.spec.profiles import Profile

MANIFEST = Path(__file__).with_name("manifest.jsonl")
"""Written from the suites by `python -m tools.generate`."""

_DECIDING_CODE = ("cases", "compare", "engine", "programs", "reference", "spec")


class FeatureUse(msgspec.Struct, frozen=True, array_like=True):
    needed: tuple[str, ...]
    """Every case of the test has these."""
    optional: tuple[str, ...]


class Entry(msgspec.Struct, frozen=True):
    test: str
    requirement: str
    weight: int | None
    profiles: tuple[Profile, ...]
    min_devices: int
    features: dict[Profile, FeatureUse]

    def cases(self, depth: Depth, devices: int) -> int:
        return case_count(self.weight, depth, devices)


@cache
def entries() -> dict[str, Entry]:
    lines = msgspec.json.Decoder(Entry).decode_lines(MANIFEST.read_bytes())
    return {entry.test: entry for entry in lines}


@cache
def code_digest() -> str:
    """The same in a checkout and in a wheel, whatever the line endings."""
    sources = [*sorted(SUITES.rglob("*.py")), MANIFEST]
    sources += [
        PACKAGE / "backends" / name for name in ("readings.py", "reference.py", "shards.py")
    ]
    sources += [path for room in _DECIDING_CODE for path in sorted((PACKAGE / room).rglob("*.py"))]
    total = hashlib.sha256()
    for path in sources:
        total.update(f"{path.parent.name}/{path.name}\0{path.read_text('utf-8')}\0".encode())
    return f"sha256:{total.hexdigest()}"
