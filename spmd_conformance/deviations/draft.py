"""Drafts deviations from a report's failures, for their owner to narrow and explain."""

import hashlib
import re
from collections.abc import Iterator
from typing import NamedTuple

import msgspec
from packaging.version import InvalidVersion, Version

from spmd_conformance.cases.notation import describe, facts, parse
from spmd_conformance.deviations import model
from spmd_conformance.deviations.model import Condition, Deviation, DeviationFile, Example
from spmd_conformance.reports import runs
from spmd_conformance.reports.schema import FAILING, Environment, Failure, Report, Result
from spmd_conformance.reports.text import printable, shortened
from spmd_conformance.spec import manifest
from spmd_conformance.spec.failures import KINDS

UNEXPLAINED = "UNEXPLAINED: drafted from a failure; replace this with the cause."

_INSTRUCTIONS = """\
# Drafted by `spmd-conformance draft`. An entry hides every failure that it covers, so for each:
#   1. Replace `reason` with the cause, and add a `link`. Until then every run says UNEXPLAINED.
#   2. Narrow `when` with those facts of its example that the bug needs, such as "x.uneven" = true.
"""

# The other kinds' summaries only quote the case's own elements, shapes and devices.
_KINDS_WITH_A_CAUSE = ("raises", "crash", "timeout", "result")
_MATCHED_CHARACTERS = 120
_NUMBER = re.compile(r"\d+")
_PATH_OR_ADDRESS = re.compile(r"(?<=[ '\"(])[/~]|\b0x|\*\*\*|<user>")
_MISMATCH_LINE = re.compile(rf"^({'|'.join(KINDS)}): (.+)$", re.MULTILINE)
_DEPENDS_ON_WORKER = re.compile(r"^It .* in a new worker", re.MULTILINE)


class Draft(NamedTuple):
    entries: list[Deviation]
    left_out: list[str]
    """The failing tests that no entry can cover, each with the cause."""


def draft(report: Report) -> Draft:
    """One entry for each way in which a requirement fails."""
    groups: dict[tuple[str, tuple[str, ...], str], list[tuple[Result, Failure]]] = {}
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
            requirement = manifest.entries()[result.test].requirement
            way = (requirement, *_way_of_failing(result.message, result.failure))
            groups.setdefault(way, []).append((result, result.failure))
    ways = sorted(groups, key=lambda way: runs.requirement_order(way[0]))
    failing: dict[str, list[int]] = {}
    for key in sorted(result.key for group in groups.values() for result, _ in group):
        failing.setdefault(key.test, []).append(key.devices)
    return Draft([_entry(*way, groups[way], failing, report.environment) for way in ways], left_out)


def _way_of_failing(message: str, failure: Failure) -> tuple[tuple[str, ...], str]:
    """A case is known only if each of its mismatches is. The message lists the later ones."""
    first = ": ".join(filter(None, [failure.subject, failure.summary]))
    mismatches = [(failure.kind, first), *_MISMATCH_LINE.findall(message)[1:]]
    patterns = sorted({_pattern(kind, text) for kind, text in mismatches})
    return tuple(sorted({kind for kind, _ in mismatches})), "|".join(patterns)


def _pattern(kind: str, text: str) -> str:
    """The text itself, but for what differs from one case or machine to the next."""
    subject, colon, _ = text.partition(": ")
    kept = text if kind in _KINDS_WITH_A_CAUSE else subject + colon
    kept = _PATH_OR_ADDRESS.split(kept[:_MATCHED_CHARACTERS])[0]
    return "^" + r"\d+".join(map(re.escape, _NUMBER.split(kept))).replace("\\ ", " ")


def _entry(
    requirement: str,
    kinds: tuple[str, ...],
    match: str,
    failed: list[tuple[Result, Failure]],
    failing: dict[str, list[int]],
    environment: Environment,
) -> Deviation:
    """It covers the failing variants and device counts of the functions that failed this way.

    Each of them stopped at its first failure, and is likely to meet its siblings' next.
    """
    functions = {result.test.partition("[")[0] for result, _ in failed}
    devices = {test: n for test, n in failing.items() if test.partition("[")[0] in functions}
    result, failure = min(failed, key=lambda pair: pair[0].devices)
    entry = Deviation(
        id="",
        requirements=[requirement],
        versions=_exactly(environment.version),
        device_types=[environment.device_type],
        when=[_condition(test, counts) for test, counts in devices.items()],
        fails=list(kinds),
        match=match,
        reason=UNEXPLAINED,
        example=Example(result.test, result.devices, failure.inputs),
    )
    # Named by content, so that a later draft adds only what is new.
    digest = hashlib.sha256(msgspec.json.encode(entry)).hexdigest()[:6]
    entry.id = f"{requirement.lower()}-{failure.kind}-{digest}"
    return entry


def _exactly(version: str) -> str:
    try:
        return f"=={Version(version).public}"
    except InvalidVersion:
        return f"==={version}"


def _condition(test: str, devices: list[int]) -> Condition:
    function, _, variant = test.partition("::")[2].removesuffix("]").partition("[")
    return {"test": function, **({"variant": variant} if variant else {}), "devices": [*devices]}


def file_heading(environment: Environment) -> str:
    empty = DeviationFile(model.FORMAT, model.VERSION, environment.backend)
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
        yield f"{name} = {_toml(value)}"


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
