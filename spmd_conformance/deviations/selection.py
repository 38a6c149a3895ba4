"""Which deviations apply to a run."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from packaging.specifiers import SpecifierSet

from spmd_conformance.deviations.model import Deviation, DeviationFile, read
from spmd_conformance.errors import InputError
from spmd_conformance.reports.schema import Environment
from spmd_conformance.spec import manifest


def bundled() -> list[DeviationFile]:
    return [read(path) for path in sorted(Path(__file__).parent.glob("*.toml"))]


def select(
    users: Sequence[DeviationFile], with_bundled: bool, environment: Environment
) -> tuple[list[Deviation], list[str]]:
    """The deviations in force, and a note for each file that is not used."""
    version = _release(environment.version)
    names = {environment.family.lower(), environment.backend.lower()}
    files = [file for file in (bundled() if with_bundled else ()) if file.backend in names]
    entries: list[Deviation] = []
    notes = []
    for file in (*files, *users):
        if file.backend.lower() not in names:
            notes.append(f"the deviations for {file.backend} do not apply to {environment.backend}")
        elif file.seen_versions and version not in map(_release, file.seen_versions):
            notes.append(
                f"{file.backend} {environment.version} has not been seen before, so no known "
                f"deviation is assumed (seen: {', '.join(file.seen_versions)})"
            )
        else:
            entries += [entry for entry in file.deviation if _applies(entry, version, environment)]
    for name, count in Counter(entry.id for entry in entries).items():
        if count > 1:
            raise InputError(f"{count} deviations have the id {name!r}")
    for entry in entries:
        if environment.profile not in manifest.entries()[entry.example.test].profiles:
            raise InputError(
                f"deviation {entry.id!r}: its example's test never runs in the "
                f"{environment.profile} profile, so a fix would go unnoticed"
            )
    return entries, notes


def _release(version: str) -> str:
    """torch's own builds differ in a suffix; any other suffix is a vendor's build."""
    return re.sub(r"\+(cpu|cu\d+)$", "", version.lower())


def _applies(entry: Deviation, version: str, environment: Environment) -> bool:
    return (
        (not entry.versions or SpecifierSet(entry.versions).contains(version, prereleases=True))
        and (not entry.device_types or environment.device_type in entry.device_types)
        and entry.fixed_by not in map(str.lower, environment.patches)
    )
