"""The must-pass list of this suite, and of each one that was released before it.

`python -m spmd_conformance.spec.releases` freezes the current list. A frozen file is never changed
or removed, so give any new field of these types a default that is true of the earlier lists.
"""

import hashlib
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import msgspec
from msgspec.structs import replace

from spmd_conformance import __version__
from spmd_conformance.spec import manifest
from spmd_conformance.spec.depth import DEPTHS, MAX_DEVICES, Depth, case_count
from spmd_conformance.spec.profiles import Profile
from spmd_conformance.spec.requirements import AREAS, REQUIREMENTS, Level

FROZEN = Path(__file__).with_name("frozen")


class ListedRequirement(msgspec.Struct, frozen=True, omit_defaults=True):
    id: str
    level: Level
    area: str
    text: str = ""
    source: str = ""


class ListedTest(msgspec.Struct, frozen=True, omit_defaults=True):
    requirement: str
    profiles: tuple[Profile, ...]
    min_devices: int
    counts: dict[Depth, list[int]]
    """The cases on 1, 2, 3, ... devices. The last number holds for all larger counts."""
    needs: dict[Profile, tuple[str, ...]] = {}
    """The features without which it does not run."""

    def cases(self, depth: Depth, devices: int) -> int:
        return self.counts[depth][:devices][-1]


class Release(msgspec.Struct, frozen=True):
    """`version` and `digest` are what its reports carry."""

    version: str
    digest: str
    areas: tuple[str, ...]
    requirements: dict[str, ListedRequirement]
    tests: dict[str, ListedTest]

    def requirement_of(self, test: str) -> ListedRequirement:
        return self.requirements[self.tests[test].requirement]

    def planned(self, profile: Profile, device_counts: Iterable[int]) -> list[tuple[str, int]]:
        """Every test of a whole run, with its device count."""
        return [
            (name, devices)
            for devices in device_counts
            for name, test in self.tests.items()
            if profile in test.profiles and test.min_devices <= devices <= MAX_DEVICES
        ]

    def list_digest(self) -> str:
        """Of all that a verdict is checked against. Wording, links and order are left out."""
        levels = {name: (item.level, item.area) for name, item in self.requirements.items()}
        content = msgspec.json.encode([levels, self.tests], order="sorted")
        return f"sha256:{hashlib.sha256(content).hexdigest()}"

    def file_name(self) -> str:
        return f"{self.version}-{self.digest.removeprefix('sha256:')[:12]}.json"


@cache
def current() -> Release:
    requirements = {
        name: ListedRequirement(name, item.level, item.area, item.text, item.source)
        for name, item in REQUIREMENTS.items()
    }
    tests = {
        name: ListedTest(
            entry.requirement,
            entry.profiles,
            entry.min_devices,
            _counts(entry.weight),
            {profile: use.needed for profile, use in entry.features.items() if use.needed},
        )
        for name, entry in manifest.entries().items()
    }
    release = Release(__version__, "", AREAS, requirements, tests)
    return replace(release, digest=release.list_digest())


@cache
def _counts(weight: int | None) -> dict[Depth, list[int]]:
    counts = {
        depth: [case_count(weight, depth, n + 1) for n in range(MAX_DEVICES)] for depth in DEPTHS
    }
    for numbers in counts.values():
        while len(numbers) > 1 and numbers[-1] == numbers[-2]:
            numbers.pop()
    return counts


@cache
def frozen() -> list[Release]:
    return [
        msgspec.json.decode(p.read_bytes(), type=Release) for p in sorted(FROZEN.glob("*.json"))
    ]


def find(version: str, digest: str) -> Release | None:
    if (version, digest) == (current().version, current().digest):
        return current()
    return next((r for r in frozen() if (r.version, r.digest) == (version, digest)), None)


def freeze(release: Release) -> Path:
    path = FROZEN / release.file_name()
    if not path.exists():
        path.write_bytes(msgspec.json.encode(release) + b"\n")
    return path


if __name__ == "__main__":
    print(freeze(current()))
