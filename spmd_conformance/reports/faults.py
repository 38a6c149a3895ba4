"""All that keeps a run's tests from passing, with the features that each thing needs."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from spmd_conformance.reports import kinds, runs
from spmd_conformance.reports.schema import FAILING, Finding, Report, Result, TestKey
from spmd_conformance.spec.features import CORE, Features
from spmd_conformance.spec.releases import ListedRequirement
from spmd_conformance.spec.requirements import OF_STEP


class Fault(NamedTuple):
    key: TestKey
    requirement: ListedRequirement
    features: Features
    """None, if it is in the core."""
    kind: str
    summary: str
    deviation: str = ""
    steps: tuple[str, ...] = ()

    @property
    def must(self) -> bool:
        return self.requirement.level == "MUST"

    @property
    def tried(self) -> bool:
        """False for a test that has no result."""
        return self.kind != kinds.NOT_RUN or bool(self.summary)


def faults_of(report: Report) -> list[Fault]:
    limits = {known.id for known in report.deviations if known.limit}
    faults = [
        Fault(
            result.key,
            runs.requirement_of(report, result.test, result),
            runs.needs(report, result.test).union(found.features),
            kinds.LIMIT if found.deviation in limits else kinds.in_words(found.kind),
            found.summary,
            found.deviation,
            tuple(found.steps),
        )
        for result in report.results
        for found in _findings(result)
    ]
    for key in runs.missing(report):
        requirement = runs.requirement_of(report, key.test, None)
        faults.append(Fault(key, requirement, runs.needs(report, key.test), kinds.NOT_RUN, ""))
    return faults


def _findings(result: Result) -> Iterator[Finding]:
    """What a status says and no finding does counts against all that the test is about."""
    failure, findings = result.failure, result.findings
    if result.status == "error":
        yield Finding([], "error", runs.gist(result))
        yield from (found for found in findings if found.kind != "unfinished")
        return
    yield from findings
    if findings and runs.is_own(result):  # It fails although a known deviation explains it.
        return
    kind = failure.kind if failure else result.status
    steps = (
        re.findall(r"\('(\w+)'", failure.inputs) if failure and result.area == "programs" else []
    )
    unexplained = [f for f in findings if not f.deviation and f.kind != "unfinished"]
    if result.status == "known" and not findings:
        yield from (Finding([], kind, "", name, steps) for name in result.deviations or [""])
    elif result.status in (*FAILING, "unsupported") and not unexplained:
        yield Finding([], kind, runs.gist(result), steps=steps)


def doubts(faults: Iterable[Fault]) -> dict[str, list[Fault]]:
    """By requirement, the generated programs that go wrong with its operation among their steps.

    Programs that meet a known deviation are not shrunk, so only the shortest speaks for it.
    """
    shortest: dict[object, Fault] = {}
    for fault in sorted(faults, key=lambda fault: len(fault.steps)):
        if fault.steps and fault.kind not in kinds.UNCHECKED:
            shortest.setdefault(
                (fault.deviation, fault.features) if fault.deviation else fault, fault
            )
    found: dict[str, list[Fault]] = {}
    for fault in shortest.values():
        for name in {name for step in fault.steps for name in OF_STEP.get(step, ())}:
            found.setdefault(name, []).append(fault)
    return found


def least(combinations: Iterable[Features]) -> list[Features]:
    """Those that contain no other, in a fixed order."""
    distinct = set(combinations)
    kept = [one for one in distinct if not any(other < one for other in distinct)]
    return sorted(kept, key=lambda features: (len(features), sorted(features)))


def label(features: Features) -> str:
    return "+".join(sorted(features)) or CORE
