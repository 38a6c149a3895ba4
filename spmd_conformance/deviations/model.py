"""The deviations file. Stored files must stay readable: add fields with defaults only."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from spmd_conformance.cases.notation import Fact, Facts, parse
from spmd_conformance.errors import InputError
from spmd_conformance.files import read_text
from spmd_conformance.spec import manifest
from spmd_conformance.spec.depth import MAX_DEVICES
from spmd_conformance.spec.failures import KINDS
from spmd_conformance.spec.requirements import REQUIREMENTS, SPLIT_OFF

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
    limit: bool = False
    """The backend refuses on purpose, so it is no bug."""
    reason: str
    link: str = ""
    fixed_by: str = ""
    """The patch that removes it."""
    example: Example

    def __post_init__(self) -> None:
        self.id, self.fixed_by = self.id.strip(), self.fixed_by.strip().lower()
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

    def describes(self, facts: Facts) -> bool:
        return any(_holds(condition, facts) for condition in self.conditions)

    def covers(self, facts: Facts, kind: str, summary: str) -> bool:
        return (
            kind in self.kinds
            and self.describes(facts)
            and re.search(self.match, summary) is not None
        )


class DeviationFile(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    format: str
    version: int
    backend: str
    seen_versions: list[str] = []
    """If given, an entry applies to any other version only while its example fails."""
    deviation: list[Deviation] = []


def alternatives(wanted: Fact | list[Fact]) -> list[Fact]:
    return wanted if isinstance(wanted, list) else [wanted]


def plain(fact: Fact) -> tuple[type, Fact]:
    """Equal for texts that differ in case or spaces, and unequal for `true` and 1."""
    return type(fact), fact.strip().lower() if isinstance(fact, str) else fact


def _holds(condition: Condition, facts: Facts) -> bool:
    return all(
        set(map(plain, facts.get(name, ()))).intersection(map(plain, alternatives(wanted)))
        for name, wanted in condition.items()
    )


def _flattened(when: Any) -> Any:
    """TOML reads the unquoted name in `x.uneven = true` as a table inside a table."""

    def items(table: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
        for key, value in table.items():
            name = prefix + key.strip().lower()
            nested = isinstance(value, dict) and value and not prefix
            yield from items(value, f"{name}.") if nested else [(name, value)]

    tables = when if isinstance(when, list) else [when]
    flat = [dict(items(table, "")) if isinstance(table, dict) else table for table in tables]
    return flat if isinstance(when, list) else flat[0]


def read(path: Path) -> DeviationFile:
    try:
        raw = msgspec.toml.decode(read_text(path, MAX_BYTES))
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{path}: not a deviations file, which is TOML: {error}") from error
    if plain(str(raw.get("format"))) != plain(FORMAT):
        raise InputError(f'{path}: not a deviations file: it lacks the line format = "{FORMAT}"')
    if isinstance(raw.get("version"), int) and raw["version"] > VERSION:
        raise InputError(
            f"{path}: format version {raw['version']} is newer than this release reads "
            f"({VERSION}); upgrade spmd-conformance"
        )
    for table in raw["deviation"] if isinstance(raw.get("deviation"), list) else ():
        if isinstance(table, dict) and "when" in table:
            table["when"] = _flattened(table["when"])
    try:
        file = msgspec.convert(raw, DeviationFile)
    except msgspec.ValidationError as error:
        raise InputError(f"{path}: {error}") from error
    if file.version < 1:
        raise InputError(f"{path}: there is no format version {file.version}")
    file.backend = file.backend.strip()
    file.seen_versions = [version.strip().lower() for version in file.seen_versions]
    for entry in file.deviation:
        listed = entry.requirements
        listed += [new for old, new in SPLIT_OFF.items() if old in listed and new not in listed]
        try:
            _validate(entry)
        except ValueError as error:
            raise InputError(f"{path}: deviation {entry.id!r}: {error}") from error
    return file


def _validate(entry: Deviation) -> None:
    if not entry.id:
        raise ValueError("its id is empty")
    wanted = [value for condition in entry.conditions for value in condition.values()]
    if [] in (entry.kinds, entry.when, *wanted):
        raise ValueError("an empty list in `fails` or `when` covers nothing")
    for name in entry.requirements:
        if name not in REQUIREMENTS:
            raise ValueError(f"unknown requirement {name!r}")
    for kind in entry.kinds:
        if kind not in KINDS:
            raise ValueError(f"fails = {kind!r} is not one of {', '.join(KINDS)}")
    if entry.limit and set(entry.kinds) != {"raises"}:
        raise ValueError('a limit is a refusal, so it needs fails = "raises"')
    if not entry.reason.strip():
        raise ValueError("it gives no reason")
    try:
        SpecifierSet(entry.versions)
        re.compile(entry.match)
    except InvalidSpecifier:
        raise ValueError(f'versions = {entry.versions!r} is no range like ">=2.8,<2.10"') from None
    except re.error as error:
        raise ValueError(f"`match` is no regular expression: {error}") from None
    test = manifest.entries().get(entry.example.test)
    if test is None:
        raise ValueError(f"its example names an unknown test, {entry.example.test!r}")
    if test.requirement not in entry.requirements:
        raise ValueError(f"its example checks {test.requirement}, which it does not list")
    if not test.min_devices <= entry.example.devices <= MAX_DEVICES:
        raise ValueError(f"its example's test does not run on {entry.example.devices} devices")
    try:
        parse(entry.example.inputs)
    except (ValueError, MemoryError) as error:  # Python's parser answers deep nesting so.
        raise ValueError(f"cannot read its example's inputs: {error}") from error
