"""The must-pass list of this suite, and of each one that was released before it.

`python -m spmd_conformance.spec.releases` freezes the current list. A frozen file is never changed
or removed, so give any new field of these types a default that is true of the earlier lists.
"""

import hashlib
from collections.abc import Collection
from functools import cache
from pathlib import Path

import msgspec
from msgspec.structs import replace

from spmd_conformance import __version__
from spmd_conformance.spec import manifest
from spmd_conformance.spec.depth import DEPTHS, MAX_DEVICES, Depth, case_count
from spmd_conformance.spec.features import FEATURES
from spmd_conformance.spec.profiles import PROFILES, Profile
from spmd_conformance.spec.requirements import AREAS, REQUIREMENTS, Level, Requirement

FROZEN = Path(__file__).with_name("frozen")


class ListedRequirement(msgspec.Struct, frozen=True, omit_defaults=True):
    id: str
    level: Level
    area: str
    text: str = ""
    source: str = ""
    standing: str = ""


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
    exceptions: dict[Profile, dict[str, ListedRequirement]] = {}
    """The requirements that have another level, source or standing in a profile."""
    features: dict[Profile, tuple[str, ...]] = {}
    """What the tests of a profile's MUSTs can feed. A list with none has only a core."""

    def requirement_of(self, test: str, profile: Profile) -> ListedRequirement:
        name = self.tests[test].requirement
        return self.exceptions.get(profile, {}).get(name, self.requirements[name])

    def claimed(self, profile: Profile, without: Collection[str]) -> dict[str, ListedTest]:
        """The tests of a profile that need none of the features that are left out."""
        return {
            name: test
            for name, test in self.tests.items()
            if profile in test.profiles and set(test.needs.get(profile, ())).isdisjoint(without)
        }

    def list_digest(self) -> str:
        """Of all that a verdict is checked against. Wording, links and order are left out."""
        levels = {name: (item.level, item.area) for name, item in self.requirements.items()}
        other_levels = {
            f"{name} {profile}": (item.level, item.area)
            for profile, items in self.exceptions.items()
            for name, item in items.items()
            if item.level != self.requirements[name].level
        }
        features = [{p: sorted(names) for p, names in self.features.items()}] * bool(self.features)
        content = msgspec.json.encode(
            [levels | other_levels, self.tests, *features], order="sorted"
        )
        return f"sha256:{hashlib.sha256(content).hexdigest()}"

    def file_name(self) -> str:
        return f"{self.version}-{self.digest.removeprefix('sha256:')[:12]}.json"


@cache
def current() -> Release:
    requirements = {name: _listed(item, item.profiles[0]) for name, item in REQUIREMENTS.items()}
    exceptions = {
        profile: {
            name: _listed(item, profile)
            for name, item in REQUIREMENTS.items()
            if profile in item.profiles and _listed(item, profile) != requirements[name]
        }
        for profile in PROFILES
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
    features = {profile: _features(profile) for profile in PROFILES}
    release = Release(__version__, "", AREAS, requirements, tests, exceptions, features)
    return replace(release, digest=release.list_digest())


def _listed(item: Requirement, profile: Profile) -> ListedRequirement:
    level, source, standing = item.bases[profile]
    return ListedRequirement(item.id, level, item.area, item.text, source, standing)


def _features(profile: Profile) -> tuple[str, ...]:
    fed = {"signed-zero"}  # It lies in the values, so no test lists it.
    for entry in manifest.entries().values():
        use = entry.features.get(profile)
        if use and REQUIREMENTS[entry.requirement].bases[profile].level == "MUST":
            fed.update(use.needed, use.optional)
    return tuple(name for name in FEATURES if name in fed)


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
