"""What a report says about its run, taken from its own suite's list where that is known."""

from collections.abc import Collection, Iterable

from spmd_conformance.errors import InputError
from spmd_conformance.reports.schema import Environment, Report, Result, Status, Suite, TestKey
from spmd_conformance.reports.text import device_list
from spmd_conformance.spec import manifest, releases
from spmd_conformance.spec.depth import MAX_DEVICES
from spmd_conformance.spec.features import Features
from spmd_conformance.spec.releases import ListedRequirement, ListedTest, Release
from spmd_conformance.spec.requirements import REQUIREMENTS

BEST_TO_WORST: tuple[Status, ...] = (
    *("pass", "unsupported", "known"),
    *("error", "timeout", "crash", "fail"),
)

OWN = ListedRequirement(
    "own", "SHOULD", "own", "A project's own code gives the same results sharded and unsharded."
)
"""What `spmd_check` demands. It is on no list, so it bears on no verdict."""

_POSITIONS = {name: position for position, name in enumerate(REQUIREMENTS)}
_WORDS = {"without": "the features left out"}


def by_key(results: Iterable[Result]) -> dict[TestKey, Result]:
    """Of several results for one test the worst stands, so that a pass hides nothing."""
    ranked = sorted(results, key=lambda r: (BEST_TO_WORST.index(r.status), r.cases))
    return {result.key: result for result in ranked}


def this_suite() -> Suite:
    return Suite(releases.current().version, releases.current().digest, manifest.code_digest())


def release_of(report: Report) -> Release | None:
    return releases.find(report.suite.version, report.suite.digest)


def known_release(report: Report) -> Release:
    release = release_of(report)
    if release is None:
        raise InputError(f"this release does not know the tests of suite {report.suite.digest}")
    return release


def of_older_suite(report: Report) -> bool:
    return release_of(report) is not None and report.suite.digest != releases.current().digest


def suite_caution(report: Report) -> str | None:
    """Why a sound certificate might not be earned again with this copy of the suite."""
    if of_older_suite(report):
        return (
            f"It is from an older, weaker suite ({report.suite.version}), and was checked against "
            f"that suite's list of tests. The backend may fail this one ({this_suite().version})."
        )
    if report.suite.code != this_suite().code:
        return (
            "It has this suite's list of tests, but was made with other code: another commit, or "
            "an edited copy. Its tests may have been weaker."
        )
    return None


def is_own(result: Result) -> bool:
    return result.area == OWN.area


def only_own(report: Report) -> bool:
    """Whether it is a project's run of its own tests, which lacks nothing of the suites."""
    return bool(report.results) and all(map(is_own, report.results)) and not report.not_run


def planned_keys(report: Report, device_counts: Collection[int]) -> set[TestKey]:
    return {
        TestKey(name, devices)
        for name, test in claimed_tests(report).items()
        for devices in device_counts
        if test.min_devices <= devices <= MAX_DEVICES
    }


def claimed_tests(report: Report) -> dict[str, ListedTest]:
    return known_release(report).claimed(report.environment.profile, report.environment.without)


def needs(report: Report, test: str) -> Features:
    release = release_of(report)
    listed = release.tests.get(test) if release else None
    return frozenset(listed.needs.get(report.environment.profile, ()) if listed else ())


def missing(report: Report) -> list[TestKey]:
    """Tests with no result, including those that need more devices than the run had.

    Of an unknown suite's run, only the tests that it had selected are known.
    """
    wanted = set(report.not_run)
    if release_of(report) and not only_own(report):
        most = max(report.device_counts, default=0)
        wanted |= planned_keys(report, report.device_counts)
        wanted |= {
            TestKey(name, test.min_devices)
            for name, test in claimed_tests(report).items()
            if test.min_devices > most
        }
    return sorted(wanted - {result.key for result in report.results})


def unchecked_counts(report: Report) -> list[int]:
    """The device counts on which every test was unsupported, or every case of the layout tests.

    Collectives can pass on a backend that never splits a tensor.
    """
    results = [result for result in report.results if not is_own(result)]
    checked = {result.devices for result in results if result.status != "unsupported"}
    layout = [result for result in report.results if result.area == "layout"]
    placed = {r.devices for r in layout if r.cases or r.status != "unsupported"}
    unplaced = {result.devices for result in layout} - placed
    return sorted({result.devices for result in results} - checked | unplaced)


def requirement_of(report: Report, test: str, result: Result | None) -> ListedRequirement:
    """A result of the test is believed only where the run's own list does not know better."""
    release = release_of(report)
    if release and test in release.tests:
        return release.requirement_of(test, report.environment.profile)
    if result is None:
        return ListedRequirement("other", "SHOULD", "other", "Tests of unknown requirements.")
    if is_own(result):
        return ListedRequirement(result.requirement, OWN.level, OWN.area)
    return ListedRequirement(result.requirement, result.level, result.area)


def requirement_order(name: str) -> tuple[int, str]:
    return _POSITIONS.get(name, len(_POSITIONS)), name


def emulated(report: Report) -> bool:
    """Devices count as real only if every runtime that started said so."""
    return (
        report.environment.device_type == "CPU"
        or not report.runtimes
        or any(runtime.emulated for runtime in report.runtimes)
    )


def backend_name(report: Report) -> str:
    return f"{report.environment.backend} {report.environment.version}"


def devices_used(report: Report) -> str:
    kind = "emulated" if emulated(report) else "real"
    return device_list(report.device_counts, f"{kind} {report.environment.device_type}")


def tolerances(report: Report) -> str:
    """Empty unless the backend declared a lowered precision."""
    precision = report.environment.precision
    return "" if precision == "float64" else f"with the tolerances of {precision}"


def unclaimed(report: Report) -> str:
    """Empty if everything is claimed."""
    names = ", ".join(report.environment.without)
    return names and f"without {names}"


def title(report: Report) -> str:
    patches = ", ".join(report.environment.patches)
    patched = f" with patches ({patches})" if patches else ""
    subject = f"{backend_name(report)}{patched} on {devices_used(report)}"
    subject += f" (hosts {', '.join(report.hosts)})" * bool(report.hosts)
    return ", ".join(filter(None, [subject, tolerances(report), unclaimed(report)]))


def gist(result: Result) -> str:
    """Why a test did not pass, in one line."""
    if result.status == "known":
        return ", ".join(result.deviations)
    if result.failure:
        return ": ".join(filter(None, [result.failure.subject, result.failure.summary]))
    return result.message.strip().partition("\n")[0]


def differences(first: Report, second: Report, ignored: Iterable[str] = ()) -> list[str]:
    """Why two reports are not parts of one run."""
    ours, theirs = _identity(first), _identity(second)
    return [
        f"{_WORDS.get(name, name.replace('_', ' '))} ({ours[name]} and {theirs[name]})"
        for name in ours
        if name not in ignored and ours[name] != theirs[name]
    ]


def _identity(report: Report) -> dict[str, object]:
    return {
        "suite": f"{report.suite.version} {report.suite.digest}",
        "suite's code": report.suite.code,
        **{name: getattr(report.environment, name) for name in Environment.__struct_fields__},
        "depth": report.depth,
        "seed": report.seed,
    }
