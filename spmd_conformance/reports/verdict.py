"""The verdicts that a run's results support, and the widest claim that they leave standing."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple, get_args

from spmd_conformance.reports import runs
from spmd_conformance.reports.faults import Fault, faults_of, label, least
from spmd_conformance.reports.schema import Conformance, Report, Verdict
from spmd_conformance.spec.depth import MAX_DEVICES
from spmd_conformance.spec.features import CORE, Features

CERTIFYING_DEPTHS = ("standard", "deep")

TOO_FEW_DEVICES = (
    "A conformant verdict needs a run on a number of devices that forms a mesh of two split "
    "axes (4, 6, 8, 9, ...), and enough of them for every MUST to run."
)

_BEST_TO_WORST: tuple[Conformance, ...] = get_args(Conformance)


class _Feeding(NamedTuple):
    """One test of a MUST had cases of the core, or of a feature, on enough devices."""

    area: str
    name: str
    needs: Features


def verdict_of(report: Report) -> Verdict:
    faults = faults_of(report)
    failed = {fault.requirement.area for fault in _deciding(report, faults)}
    cells, starved = by_feature(report, faults), short_of_devices(report)
    areas: dict[str, Conformance] = {}
    for area in cells:
        passed: Conformance = "inconclusive" if area in starved else "conformant"
        areas[area] = "not conformant" if area in failed else passed
    overall = max(areas.values(), key=_BEST_TO_WORST.index)
    if overall == "conformant" and unfed(report):
        overall = "inconclusive"
    return Verdict(overall, areas, cells if runs.known_release(report).features else {})


def by_feature(report: Report, faults: Sequence[Fault]) -> dict[str, dict[str, Conformance]]:
    """A feature is the core with something added, so it cannot conform where the core does not."""
    release, starved = runs.known_release(report), short_of_devices(report)
    order = [CORE, *release.features.get(report.environment.profile, ())]
    deciding, feedings = _deciding(report, faults), set(_feedings(report))
    claimed = {runs.requirement_of(report, test, None).area for test in _musts(report)}
    areas: dict[str, dict[str, Conformance]] = {}
    for area in filter(claimed.__contains__, release.areas):
        failing = {fault.features for fault in deciding if fault.requirement.area == area}
        cells = areas[area] = {}
        for name in order:
            # Cases of float64 in `scan` vouch for nothing if `scan` itself goes wrong.
            if fed := [f.needs | {name} for f in feedings if (f.area, f.name) == (area, name)]:
                clear = any(not any(each <= had for each in failing) for had in fed)
                cells[name] = "conformant" if clear and area not in starved else "inconclusive"
        singles = sorted((features for features in failing if len(features) == 1), key=label)
        for features in (*least(failing), *singles):
            cells[label(features)] = "not conformant"
    return areas


def short_of_devices(report: Report) -> set[str]:
    """The areas that the run's device counts cannot decide."""
    most = max(report.device_counts, default=0)
    two_axes = any(map(_forms_two_axes, report.device_counts))
    return {
        runs.requirement_of(report, test, None).area
        for test, min_devices in _musts(report).items()
        if min_devices > most or not two_axes
    }


def unfed(report: Report, without: Features = frozenset()) -> list[str]:
    """The claimed features that no MUST checked, apart from the tests that need `without`."""
    fed = {f.name for f in _feedings(report) if not f.needs & without}
    offered = runs.known_release(report).features.get(report.environment.profile, ())
    return [name for name in offered if name not in {*fed, *without, *report.environment.without}]


def to_leave_out(report: Report, faults: Sequence[Fault]) -> Features:
    """The fewest further features without which all faults of MUSTs that remain are in the core."""
    failing = least(fault.features for fault in _deciding(report, faults) if fault.features)
    return _one_of_each(tuple(failing))


@cache
def _one_of_each(combinations: tuple[Features, ...]) -> Features:
    if not combinations:
        return frozenset()
    choices = (
        _one_of_each(tuple(other for other in combinations if name not in other)) | {name}
        for name in sorted(combinations[0])
    )
    return min(choices, key=len)


def _musts(report: Report) -> dict[str, int]:
    """The claimed tests of MUSTs, with the devices that each needs."""
    return {
        name: test.min_devices
        for name, test in runs.claimed_tests(report).items()
        if runs.requirement_of(report, name, None).level == "MUST"
    }


def _deciding(report: Report, faults: Sequence[Fault]) -> list[Fault]:
    """A test that needs more devices than the run had has not failed."""
    musts, most = _musts(report), max(report.device_counts, default=0)
    return [fault for fault in faults if fault.must and musts.get(fault.key.test, 0) <= most]


def _feedings(report: Report) -> Iterator[_Feeding]:
    musts, has_features = _musts(report), runs.known_release(report).features
    for result in report.results:
        if result.test in musts and _forms_two_axes(result.devices):
            area = runs.requirement_of(report, result.test, None).area
            needs = runs.needs(report, result.test)
            for name, cases in (result.fed if has_features else {CORE: result.cases}).items():
                if cases > 0:
                    yield _Feeding(area, name, needs)


def _forms_two_axes(devices: int) -> bool:
    """Only such a mesh has partial replication, or splits two dimensions at once."""
    return any(devices % size == 0 for size in range(2, min(devices, MAX_DEVICES)))
