"""The verdict that a run's results support."""

from collections.abc import Iterable, Iterator
from typing import get_args

from spmd_conformance.reports import runs
from spmd_conformance.reports.schema import Conformance, Report, Status, Verdict
from spmd_conformance.reports.text import printable

CERTIFYING_DEPTHS = ("standard", "deep")

TOO_FEW_DEVICES = (
    "A conformant verdict needs a run on a number of devices that forms a mesh of two split "
    "axes (4, 6, 8, 9, ...), and enough of them for every MUST to run."
)

_BEST_TO_WORST: tuple[Conformance, ...] = get_args(Conformance)


def verdict_of(report: Report) -> Verdict:
    release, results = runs.known_release(report), runs.by_key(report.results)
    statuses: dict[str, list[Status | None]] = {}
    for key in runs.planned_keys(report, report.device_counts):
        statuses.setdefault(key.test, []).append(results[key].status if key in results else None)
    two_axes = any(map(_forms_two_axes, report.device_counts))
    found: dict[str, list[Conformance]] = {area: [] for area in release.areas}
    for name, test in release.tests.items():
        requirement = release.requirement_of(name)
        if requirement.level == "MUST" and report.environment.profile in test.profiles:
            found[requirement.area].append(_of_test(statuses.get(name, []), two_axes))
    areas = {area: _worst(verdicts) for area, verdicts in found.items() if verdicts}
    return Verdict(_worst(areas.values()), areas)


def _forms_two_axes(devices: int) -> bool:
    """Only such a mesh has partial replication, or splits two dimensions at once."""
    return any(devices % size == 0 for size in range(2, devices))


def _of_test(statuses: list[Status | None], two_axes: bool) -> Conformance:
    if any(status != "pass" for status in statuses):
        return "not conformant"
    return "conformant" if statuses and two_axes else "inconclusive"


def _worst(verdicts: Iterable[Conformance]) -> Conformance:
    return max(verdicts, key=_BEST_TO_WORST.index)


def unmet(report: Report) -> dict[str, list[str]]:
    """For each area, the MUSTs of which some test did not pass."""
    release = runs.known_release(report)
    failed = {release.requirement_of(r.test) for r in report.results if r.status != "pass"}
    musts = [r for r in release.requirements.values() if r in failed and r.level == "MUST"]
    return {area: [item.id for item in musts if item.area == area] for area in release.areas}


def verdict_lines(report: Report, verdict: Verdict) -> Iterator[str]:
    yield f"{verdict.overall.upper()}: {printable(runs.title(report))}"
    if caution := runs.suite_caution(report):
        yield caution
    unmet_by_area = unmet(report)
    for area, conformance in verdict.areas.items():
        yield f"  {area:<13} {conformance:<16} {', '.join(unmet_by_area[area])}".rstrip()
    if "inconclusive" in verdict.areas.values():
        yield TOO_FEW_DEVICES
