"""Whether a certificate is whole and consistent. That says nothing of who made it."""

from collections import Counter
from collections.abc import Iterable, Iterator

from spmd_conformance.reports import runs, schema
from spmd_conformance.reports.schema import Certificate, Report, Result, Summary
from spmd_conformance.reports.text import some
from spmd_conformance.reports.verdict import CERTIFYING_DEPTHS, verdict_of
from spmd_conformance.spec.depth import MAX_DEVICES
from spmd_conformance.spec.releases import Release


def problems(certificate: Certificate) -> list[str]:
    report = certificate.report
    if report.format != schema.REPORT_FORMAT or not 1 <= report.version <= schema.REPORT_VERSION:
        return ["what it holds is not a report of this format"]
    release = runs.release_of(report)
    if release is None:
        return [
            f"it comes from another suite, {report.suite.version} ({report.suite.digest}), whose "
            "list of tests this release does not know. If that is a later one, upgrade"
        ]
    counts = report.device_counts
    if not counts or counts != sorted(set(counts)) or counts[0] < 1 or counts[-1] > MAX_DEVICES:
        return [f"its device counts are not a rising list of numbers from 1 to {MAX_DEVICES}"]
    return [*_of_run(report), *_of_results(report, release), *_of_verdict(certificate)]


def _of_run(report: Report) -> Iterator[str]:
    if report.depth not in CERTIFYING_DEPTHS:
        yield f"depth {report.depth} checks too few cases"
    if report.not_run or report.stopped:
        yield "it records a run that did not finish"
    started = {len(runtime.names) for runtime in report.runtimes}
    compared = {result.devices for result in report.results if result.cases}
    yield from _listed("device counts that no runtime reported", sorted(compared - started))
    yield from _listed(
        "device counts that started but were left out", sorted(started - set(report.device_counts))
    )
    device_type = report.environment.device_type
    if any(runtime.type.upper() != device_type for runtime in report.runtimes):
        yield f"it claims {device_type} devices, but a runtime reported another type"


def _of_results(report: Report, release: Release) -> Iterator[str]:
    planned = runs.planned_keys(report, report.device_counts)
    seen = Counter(result.key for result in report.results)
    yield from _listed("missing results", sorted(planned - set(seen)))
    yield from _listed("repeated results", (key for key, count in seen.items() if count > 1))
    yield from _listed("unknown results", sorted(set(seen) - planned))
    results = [result for result in report.results if result.key in planned]
    passes = [result for result in results if result.status == "pass"]
    yield from _listed(
        "results with the wrong requirement, level or area",
        (result.key for result in results if _mislabelled(result, release)),
    )
    yield from _listed(
        "passes with too few cases",
        (
            f"{result.key} has {result.cases}, not {needed}"
            for result in passes
            if result.cases
            < (needed := release.tests[result.test].cases(report.depth, result.devices))
        ),
    )
    yield from _listed(
        "passes that record a failure",
        (result.key for result in passes if result.failure or result.deviations or result.message),
    )
    yield from _listed(
        "known deviations that no result names",
        sorted({d.id for d in report.deviations}.difference(*(r.deviations for r in results))),
    )
    if _figures(report.summary) != _figures(schema.summarize(report.results)):
        yield "its summary is not the sum of its results"


def _figures(summary: Summary) -> list[object]:
    """Without the zeros, since releases differ in their areas and statuses."""
    tables = (summary.cases_by_area, summary.tests_by_status)
    return [summary.cases, *({name: n for name, n in table.items() if n} for table in tables)]


def _mislabelled(result: Result, release: Release) -> bool:
    true = release.requirement_of(result.test)
    return (result.requirement, result.level, result.area) != (true.id, true.level, true.area)


def _of_verdict(certificate: Certificate) -> Iterator[str]:
    claimed, supported = certificate.verdict, verdict_of(certificate.report)
    if claimed.overall != supported.overall:
        yield f"its verdict is {claimed.overall}, but its results say {supported.overall}"
    yield from _listed(
        "areas whose verdict the results do not support",
        (
            area
            for area in {**supported.areas, **claimed.areas}
            if claimed.areas.get(area) != supported.areas.get(area)
        ),
    )


def _listed(what: str, items: Iterable[object]) -> Iterator[str]:
    if text := some(items):
        yield f"{what}: {text}"
