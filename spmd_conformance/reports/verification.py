"""Whether a certificate is whole and consistent. That says nothing of who made it."""

from collections import Counter
from collections.abc import Iterable, Iterator

from spmd_conformance.reports import runs, schema
from spmd_conformance.reports.schema import Certificate, Report, Result, Summary
from spmd_conformance.reports.text import some
from spmd_conformance.reports.verdict import CERTIFYING_DEPTHS, verdict_of
from spmd_conformance.spec.depth import MAX_DEVICES
from spmd_conformance.spec.features import CORE, EVERYTHING, Features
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
        (result.key for result in results if _mislabelled(result, report)),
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
        (r.key for r in passes if r.failure or r.deviations or r.message or r.findings),
    )
    if release.features:
        yield from _of_features(report, results)
    elif report.environment.without or any(r.findings or r.fed for r in results):
        yield "it names features, and its suite had none"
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


def _of_features(report: Report, results: list[Result]) -> Iterator[str]:
    without = set(report.environment.without)
    yield from _listed("unknown features left out", sorted(without - EVERYTHING))
    yield from _listed(
        "results that name a feature outside its claim",
        (
            result.key
            for result in results
            if (set(result.fed) - {CORE}).union(*(found.features for found in result.findings))
            - (EVERYTHING - without)
        ),
    )
    yield from _listed(
        "results whose findings do not fit them",
        (r.key for r in results if not _findings_fit(r, runs.needs(report, r.test))),
    )
    yield from _listed(
        "results whose cases by feature do not add up",
        (r.key for r in results if not _fed_fits(r, runs.needs(report, r.test))),
    )


def _findings_fit(result: Result, needs: Features) -> bool:
    findings = result.findings
    if result.status in ("pass", "error") or any(f.kind == "unfinished" for f in findings):
        return True  # The last two count against all that the test is about, whatever it found.
    unexplained = {f.kind for f in findings if not f.deviation}
    shown = result.failure.kind if result.failure else result.status
    return (
        shown in ({f.kind for f in findings} if result.status == "known" else unexplained)
        and (result.status in schema.FAILING or unexplained <= {"unsupported"})
        and {f.deviation for f in findings} - {""} == set(result.deviations)
        and all(needs.issubset(f.features) for f in findings)
    )


def _fed_fits(result: Result, needs: Features) -> bool:
    """A case is counted under the core or under each of its features, but for signed zeros."""
    counts = [n for name, n in result.fed.items() if name not in (CORE, "signed-zero")]
    core = result.fed.get(CORE, 0)
    return (
        all(0 < n <= result.cases for n in result.fed.values())
        and max(counts, default=0) <= result.cases - core <= sum(counts)
        and all(result.fed.get(name, 0) == result.cases for name in needs)
        and bool(core or needs or result.status != "pass")
    )


def _mislabelled(result: Result, report: Report) -> bool:
    true = runs.requirement_of(report, result.test, result)
    return (result.requirement, result.level, result.area) != (true.id, true.level, true.area)


def _of_verdict(certificate: Certificate) -> Iterator[str]:
    claimed, supported = certificate.verdict, verdict_of(certificate.report)
    if claimed.overall != supported.overall:
        yield f"its verdict is {claimed.overall}, but its results say {supported.overall}"
    yield from _listed(
        "areas whose verdict the results do not support",
        (
            area
            for area in {**supported.areas, **claimed.areas, **claimed.features}
            if claimed.areas.get(area) != supported.areas.get(area)
            or claimed.features.get(area) != supported.features.get(area)
        ),
    )


def _listed(what: str, items: Iterable[object]) -> Iterator[str]:
    if text := some(items):
        yield f"{what}: {text}"
