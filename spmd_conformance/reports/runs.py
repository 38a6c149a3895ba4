"""What a report says about its run, taken from the manifest and the spec where they know."""

from collections.abc import Iterable

from spmd_conformance.reports.schema import Environment, Report, Result, Status, TestKey
from spmd_conformance.reports.text import device_list
from spmd_conformance.spec import manifest
from spmd_conformance.spec.depth import MAX_DEVICES
from spmd_conformance.spec.profiles import Profile
from spmd_conformance.spec.requirements import REQUIREMENTS

BEST_TO_WORST: tuple[Status, ...] = (
    *("pass", "unsupported", "known"),
    *("error", "timeout", "crash", "fail"),
)

_POSITIONS = {name: position for position, name in enumerate(REQUIREMENTS)}


def by_key(results: Iterable[Result]) -> dict[TestKey, Result]:
    """Of several results for one test the worst stands, so that a pass hides nothing."""
    ranked = sorted(results, key=lambda r: (BEST_TO_WORST.index(r.status), r.cases))
    return {result.key: result for result in ranked}


def planned_keys(profile: Profile, device_counts: Iterable[int]) -> set[TestKey]:
    counts = {count for count in device_counts if count <= MAX_DEVICES}
    return {TestKey(entry.test, devices) for entry, devices in manifest.planned(profile, counts)}


def of_this_suite(report: Report) -> bool:
    return report.suite.digest == manifest.digest()


def missing(report: Report) -> list[TestKey]:
    """Tests with no result, including those that need more devices than the run had.

    Of another suite's run, only the tests that it had selected are known.
    """
    wanted = set(report.not_run)
    if of_this_suite(report):
        profile, most = report.environment.profile, max(report.device_counts, default=0)
        wanted |= planned_keys(profile, report.device_counts)
        wanted |= {
            TestKey(entry.test, entry.min_devices)
            for entry in manifest.entries().values()
            if profile in entry.profiles and entry.min_devices > most
        }
    return sorted(wanted - {result.key for result in report.results})


def requirement_of(test: str, claimed: str) -> str:
    entry = manifest.entries().get(test)
    return entry.requirement if entry else claimed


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


def title(report: Report) -> str:
    patches = ", ".join(report.environment.patches)
    patched = f" with patches ({patches})" if patches else ""
    precision = report.environment.precision
    tolerant = "" if precision == "float64" else f", with the tolerances of {precision}"
    return f"{backend_name(report)}{patched} on {devices_used(report)}{tolerant}"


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
        f"{name.replace('_', ' ')} ({ours[name]} and {theirs[name]})"
        for name in ours
        if name not in ignored and ours[name] != theirs[name]
    ]


def _identity(report: Report) -> dict[str, object]:
    return {
        "suite": f"{report.suite.version} {report.suite.digest}",
        **{name: getattr(report.environment, name) for name in Environment.__struct_fields__},
        "depth": report.depth,
        "seed": report.seed,
    }
