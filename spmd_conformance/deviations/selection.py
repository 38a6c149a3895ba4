"""Which deviations bear on a run."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from spmd_conformance.deviations.model import Deviation, DeviationFile, Example, read
from spmd_conformance.errors import InputError
from spmd_conformance.reports.schema import Environment
from spmd_conformance.spec import manifest


class Selection(NamedTuple):
    assumed: Sequence[Deviation] = ()
    """They were recorded on this very version and kind of device."""
    on_trial: Sequence[Deviation] = ()
    """Each applies only if its example fails as described."""
    later: frozenset[str] = frozenset()
    """Those on trial that only a later version is known to have, so that a pass is no fix."""
    examples: Sequence[Example] = ()
    """Of all entries. They run whether or not their entry applies, so that runs compare."""
    notes: Sequence[str] = ()

    @property
    def entries(self) -> list[Deviation]:
        return [*self.assumed, *self.on_trial]


def bundled() -> list[DeviationFile]:
    return [read(path) for path in sorted(Path(__file__).parent.glob("*.toml"))]


def select(
    users: Sequence[DeviationFile], with_bundled: bool, environment: Environment
) -> Selection:
    names = {environment.family.lower(), environment.backend.lower()}
    ours = [file for file in bundled() if file.backend in names]
    theirs = [file for file in users if file.backend.lower() in names]
    assumed: list[Deviation] = []
    expected: list[Deviation] = []
    later: dict[str, Deviation] = {}
    version = _release(environment.version)
    for file in (*ours * with_bundled, *theirs):
        seen = not file.seen_versions or version in map(_release, file.seen_versions)
        before, after = ([], []) if seen else _neighbours(version, file.seen_versions)
        for entry in filter(lambda entry: _fits(entry, environment), file.deviation):
            certain = seen and (entry.device_types or environment.device_type == "CPU")
            if _spans(entry, [version, *before]):
                (assumed if certain else expected).append(entry)
            elif _spans(entry, after):
                later[entry.id] = entry
    for entry in (*assumed, *expected):  # Entries for different versions may share an id.
        later.pop(entry.id, None)
    _check([*assumed, *expected, *later.values()], environment)
    return Selection(
        assumed,
        [*expected, *later.values()],
        frozenset(later),
        [entry.example for file in (*ours, *theirs) for entry in file.deviation],
        [
            f"the deviations for {file.backend} do not apply to {environment.backend}"
            for file in users
            if file not in theirs
        ],
    )


def _check(entries: Sequence[Deviation], environment: Environment) -> None:
    for name, count in Counter(entry.id for entry in entries).items():
        if count > 1:
            raise InputError(f"{count} deviations have the id {name!r}")
    for entry in entries:
        if environment.profile not in manifest.entries()[entry.example.test].profiles:
            raise InputError(
                f"deviation {entry.id!r}: its example's test never runs in the "
                f"{environment.profile} profile, so a fix would go unnoticed"
            )


def _release(version: str) -> str:
    """torch's own builds differ in a suffix; any other suffix is a vendor's build."""
    return re.sub(r"\+(cpu|cu\d+)$", "", version.lower())


def _neighbours(version: str, seen: Sequence[str]) -> tuple[list[str], list[str]]:
    """The seen version that this one builds on, and the next, if it may lead up to that."""
    try:
        own, known = Version(Version(version).public), sorted(seen, key=Version)
    except InvalidVersion:
        return list(seen), []
    before = [other for other in known if Version(Version(other).public) <= own][-1:]
    is_a_build = any(Version(other).public == own.public for other in before)
    return before, [] if is_a_build else [other for other in known if Version(other) > own][:1]


def _spans(entry: Deviation, versions: Sequence[str]) -> bool:
    wanted = SpecifierSet(entry.versions)
    return any(not wanted or wanted.contains(each, prereleases=True) for each in versions)


def _fits(entry: Deviation, environment: Environment) -> bool:
    on_this_device = not entry.device_types or environment.device_type in entry.device_types
    return on_this_device and entry.fixed_by not in map(str.lower, environment.patches)
