"""Drafts deviations from a report's failures, for their owner to narrow and explain."""

import hashlib
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from spmd_conformance.cases.notation import describe, facts, parse
from spmd_conformance.deviations import model
from spmd_conformance.deviations.model import Condition, Deviation, DeviationFile, Example
from spmd_conformance.reports import runs
from spmd_conformance.reports.schema import FAILING, Environment, Failure, Report, Result, TestKey
from spmd_conformance.reports.text import printable, shortened
from spmd_conformance.spec import manifest
from spmd_conformance.spec.failures import KINDS

UNEXPLAINED = "UNEXPLAINED: drafted from a failure; replace this with the cause."

_INSTRUCTIONS = """\
# Drafted by `spmd-conformance draft`. An entry hides every failure that it covers, so for each:
#   1. Replace `reason` with the cause, and add a `link`. Until then every run says UNEXPLAINED.
#   2. Check `when`. It has the traits that shrinking could not take from the failing cases.
"""

# The other kinds' summaries only quote the case's own elements, shapes and devices.
_KINDS_WITH_A_CAUSE = ("raises", "crash", "timeout", "result")
_MATCHED_CHARACTERS = 120
_NUMBER = re.compile(r"-?\d+(?:\.\d+)?")
_PATH_OR_ADDRESS = re.compile(r"(?<=[ '\"(])[/~]|\b0x|\*\*\*|<user>")
_MISMATCH_LINE = re.compile(rf"^({'|'.join(KINDS)}): (.+)$", re.MULTILINE)
_DEPENDS_ON_WORKER = re.compile(r"^It .* in a new worker", re.MULTILINE)


class Draft(NamedTuple):
    entries: list[Deviation]
    left_out: list[str]
    """The failing tests that no entry can cover, each with the cause."""


class _Way(NamedTuple):
    """One way in which a test fails."""

    result: Result
    inputs: str
    needs: Condition
    mismatches: list[tuple[str, str]]
    """The kind of each, and a pattern for its text. A case is known only if all of them are."""

    @property
    def requirement(self) -> str:
        return manifest.entries()[self.result.test].requirement

    @property
    def symptom(self) -> tuple[object, ...]:
        """Wrong values in two tests have one cause only if they also need the same traits."""
        errors = sorted({text for kind, text in self.mismatches if kind in _KINDS_WITH_A_CAUSE})
        kinds = sorted({kind for kind, _ in self.mismatches})
        return *kinds, *errors, None if errors or self.needs else self.requirement


def draft(report: Report) -> Draft:
    """One entry for each symptom and the traits that it needs."""
    ways: list[_Way] = []
    left_out = []
    for key, result in sorted(runs.by_key(report.results).items()):
        if result.status not in FAILING:
            continue
        if result.failure is None:
            left_out.append(f"{key}: an error of the harness or the set-up is no deviation")
        elif result.test not in manifest.entries():
            left_out.append(f"{key}: this release has no such test")
        elif _DEPENDS_ON_WORKER.search(result.message):
            left_out.append(f"{key}: its case does not fail alone, so it is no example")
        else:
            ways += _ways(result, result.failure)
    ways.sort(key=lambda way: (len(way.needs), runs.requirement_order(way.requirement)))
    groups: list[list[_Way]] = []
    for way in ways:
        alike = next((group for group in groups if _explains(group[0], way)), None)
        if alike is None:
            groups.append(alike := [])
        alike.append(way)
    failing = {way.result.key for way in ways}
    return Draft([_entry(group, failing, report.environment) for group in groups], left_out)


def _ways(result: Result, failure: Failure) -> Iterator[_Way]:
    needs: dict[str, Any] = {found.inputs: found.needs for found in result.findings}
    first = ": ".join(filter(None, [failure.subject, failure.summary]))
    mismatches = [(failure.kind, first), *_MISMATCH_LINE.findall(result.message)[1:]]
    patterns = [(kind, _pattern(kind, text)) for kind, text in mismatches]
    yield _Way(result, failure.inputs, needs.get(failure.inputs, {}), patterns)
    for found in result.findings:
        if found.inputs not in ("", failure.inputs):
            patterns = [(found.kind, _pattern(found.kind, found.summary))]
            yield _Way(result, found.inputs, needs[found.inputs], patterns)


def _explains(plainer: _Way, way: _Way) -> bool:
    """A test may be unable to draw a case with the traits of the cause and no others."""
    has_its_traits = all(way.needs.get(name) == value for name, value in plainer.needs.items())
    alike = plainer.symptom == way.symptom and bool(plainer.needs) == bool(way.needs)
    return alike and has_its_traits


def _pattern(kind: str, text: str) -> str:
    """The text itself, but for what differs from one case or machine to the next."""
    subject, colon, _ = text.partition(": ")
    kept = text if kind in _KINDS_WITH_A_CAUSE else subject + colon
    kept = _PATH_OR_ADDRESS.split(kept[:_MATCHED_CHARACTERS])[0]
    return "^" + r"-?[\d.]+".join(map(re.escape, _NUMBER.split(kept))).replace("\\ ", " ")


def _entry(ways: list[_Way], failing: set[TestKey], environment: Environment) -> Deviation:
    needs = ways[0].needs
    example = min(ways, key=lambda way: (len(way.needs), way.result.devices))
    mismatches = [mismatch for way in ways for mismatch in way.mismatches]
    entry = Deviation(
        id="",
        requirements=sorted({way.requirement for way in ways}, key=runs.requirement_order),
        device_types=[environment.device_type],
        when=[{**place, **needs} for place in _places(ways, failing, by_count=not needs)],
        fails=sorted({kind for kind, _ in mismatches}),
        match="|".join(sorted({pattern for _, pattern in mismatches})),
        reason=UNEXPLAINED,
        example=Example(example.result.test, example.result.devices, example.inputs),
    )
    traits = [value if isinstance(value, str) else name[4:] for name, value in needs.items()]
    # Named by content, so that a later draft adds only what is new.
    digest = hashlib.sha256(msgspec.json.encode(entry)).hexdigest()[:6]
    words = [*(traits or [example.requirement.lower()]), example.mismatches[0][0], digest]
    entry.id = "-".join(words)
    return entry


def _places(ways: list[_Way], failing: set[TestKey], by_count: bool) -> Iterator[Condition]:
    """The failing variants of the functions that failed this way.

    Each of them stopped at its first failure, and is likely to meet its siblings' next.
    """
    whole = []
    for function in sorted({_parts(way.result.test)[0] for way in ways}):
        keys = [key for key in failing if _parts(key.test)[0] == function]
        variants = {_parts(key.test)[1] for key in keys}
        offered = {variant for own, variant in map(_parts, manifest.entries()) if own == function}
        place: Condition = {} if variants == offered else {"variant": [*sorted(variants)]}
        if by_count:
            place["devices"] = [*sorted({key.devices for key in keys})]
        if place:
            yield {"test": function, **place}
        else:
            whole.append(function)
    if whole:
        yield {"test": [*whole]}


def _parts(test: str) -> tuple[str, str]:
    function, _, variant = test.partition("::")[2].removesuffix("]").partition("[")
    return function, variant


def file_heading(environment: Environment) -> str:
    empty = DeviationFile(model.FORMAT, model.VERSION, environment.backend, [environment.version])
    return _INSTRUCTIONS + msgspec.toml.encode(empty).decode()


def entry_text(entry: Deviation) -> str:
    """TOML that can be appended to a deviations file."""
    fields = msgspec.to_builtins(entry)
    example, conditions = fields.pop("example"), fields.pop("when")
    lines = [
        "",
        *(f"# {shortened(printable(line), 400)}" for line in _hints(entry.example)),
        "[[deviation]]",
        *_assignments(fields),
        "when = [",
        *(f"    {{ {', '.join(_assignments(condition))} }}," for condition in conditions),
        "]",
        *(f"example.{line}" for line in _assignments(example)),
    ]
    return "\n".join(lines) + "\n"


def _assignments(fields: dict[str, object]) -> Iterator[str]:
    for name, value in fields.items():
        yield f"{_toml(name) if '.' in name else name} = {_toml(value)}"


def _toml(value: object) -> str:
    """On one line, where the library would spread a list over several."""
    if isinstance(value, list):
        return f"[{', '.join(map(_toml, value))}]"
    return msgspec.toml.encode({"_": value}).decode().removeprefix("_ = ").rstrip("\n")


def _hints(example: Example) -> Iterator[str]:
    inputs = parse(example.inputs)
    yield from describe(inputs)[:8]
    true = [
        name
        for name, values in facts(inputs).items()
        if any(value is True for value in values) and not name.startswith("any.")
    ]
    if true:
        yield f"True of the example: {', '.join(true)}"
