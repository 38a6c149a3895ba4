"""The deviations file. Stored files must stay readable: add fields with defaults only."""

import re
from pathlib import Path

import msgspec
from packaging.specifiers import SpecifierSet

from spmd_conformance.cases.notation import Fact, Facts, parse
from spmd_conformance.errors import InputError
from spmd_conformance.files import read_text
from spmd_conformance.spec import manifest
from spmd_conformance.spec.depth import MAX_DEVICES
from spmd_conformance.spec.failures import KINDS
from spmd_conformance.spec.requirements import REQUIREMENTS

FORMAT = "spmd-conformance-deviations"
VERSION = 1
MAX_BYTES = 8 << 20

Condition = dict[str, Fact | list[Fact]]


class Example(msgspec.Struct, forbid_unknown_fields=True):
    """A case that must keep failing."""

    test: str
    devices: int
    inputs: str


class Deviation(msgspec.Struct, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    id: str
    requirements: list[str]
    versions: str = ""
    device_types: list[str] = []
    when: Condition | list[Condition] = {}
    """Facts that all hold of a covered case; a list gives alternatives."""
    fails: str | list[str]
    match: str = ""
    """A regular expression that is found in the failure's one-line summary."""
    reason: str
    link: str = ""
    fixed_by: str = ""
    """The patch that removes it."""
    example: Example

    def __post_init__(self) -> None:
        self.requirements = [name.strip().upper() for name in self.requirements]
        self.device_types = [name.strip().upper() for name in self.device_types]
        self.fails = [kind.strip().lower() for kind in self.kinds]
        self.example.test = self.example.test.strip()

    @property
    def kinds(self) -> list[str]:
        return [self.fails] if isinstance(self.fails, str) else self.fails

    @property
    def conditions(self) -> list[Condition]:
        return [self.when] if isinstance(self.when, dict) else self.when

    @property
    def silent(self) -> bool:
        """Whether a user gets a wrong result with no error."""
        return not {"raises", "crash", "timeout"}.issuperset(self.kinds)

    def covers(self, facts: Facts, kind: str, summary: str) -> bool:
        return (
            kind in self.kinds
            and any(_holds(condition, facts) for condition in self.conditions)
            and re.search(self.match, summary) is not None
        )


class DeviationFile(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    format: str
    version: int
    backend: str
    seen_versions: list[str] = []
    """If given, the file is used for these versions of the backend only."""
    deviation: list[Deviation] = []


def _holds(condition: Condition, facts: Facts) -> bool:
    return all(
        facts.get(name, set()).intersection(wanted if isinstance(wanted, list) else [wanted])
        for name, wanted in condition.items()
    )


def read(path: Path) -> DeviationFile:
    try:
        raw = msgspec.toml.decode(read_text(path, MAX_BYTES))
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{path}: not a deviations file, which is TOML: {error}") from error
    if raw.get("format") != FORMAT:
        raise InputError(f'{path}: not a deviations file: it lacks the line format = "{FORMAT}"')
    if isinstance(raw.get("version"), int) and raw["version"] > VERSION:
        raise InputError(
            f"{path}: format version {raw['version']} is newer than this release reads "
            f"({VERSION}); upgrade spmd-conformance"
        )
    try:
        file = msgspec.convert(raw, DeviationFile)
    except msgspec.ValidationError as error:
        raise InputError(f"{path}: {error}") from error
    file.backend = file.backend.strip()
    for entry in file.deviation:
        try:
            _validate(entry)
        except (ValueError, re.error) as error:
            raise InputError(f"{path}: deviation {entry.id!r}: {error}") from error
    return file


def _validate(entry: Deviation) -> None:
    for name in entry.requirements:
        if name not in REQUIREMENTS:
            raise ValueError(f"unknown requirement {name!r}")
    for kind in entry.kinds:
        if kind not in KINDS:
            raise ValueError(f"fails = {kind!r} is not one of {', '.join(KINDS)}")
    if not entry.reason.strip():
        raise ValueError("it gives no reason")
    SpecifierSet(entry.versions)
    re.compile(entry.match)
    test = manifest.entries().get(entry.example.test)
    if test is None:
        raise ValueError(f"its example names an unknown test, {entry.example.test!r}")
    if test.requirement not in entry.requirements:
        raise ValueError(f"its example checks {test.requirement}, which it does not list")
    if not test.min_devices <= entry.example.devices <= MAX_DEVICES:
        raise ValueError(f"its example's test does not run on {entry.example.devices} devices")
    try:
        parse(entry.example.inputs)
    except ValueError as error:
        raise ValueError(f"cannot read its example's inputs: {error}") from error
