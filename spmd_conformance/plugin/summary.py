"""The header and the closing table of a run."""

import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence

from spmd_conformance.plugin.options import Settings
from spmd_conformance.reports import runs
from spmd_conformance.reports.schema import FAILING, Environment, Report, Result
from spmd_conformance.reports.text import device_list
from spmd_conformance.spec.requirements import AREAS

_WIDTH = 100


def header_lines(
    environment: Environment, device_counts: Sequence[int], settings: Settings
) -> Iterator[str]:
    packages = ", ".join(f"{name} {version}" for name, version in environment.packages.items())
    yield f"spmd backend: {environment.backend}, profile {environment.profile} ({packages})"
    kind = environment.device_type if settings.choice.hardware else "emulated on CPU"
    counts = ", ".join(map(str, device_counts))
    yield f"spmd devices: {counts} {kind}; depth {settings.depth}, seed {settings.seed}"
    if environment.patches:
        yield f"spmd patches: {', '.join(environment.patches)}"


def summary_lines(report: Report) -> Iterator[str]:
    environment = report.environment
    emulated = any(runtime.emulated for runtime in report.runtimes) or not report.runtimes
    devices = f"{'emulated ' * emulated}{environment.device_type} devices"
    subject = ", ".join(filter(None, [devices, runs.tolerances(report)]))
    yield (
        f"{runs.backend_name(report)} on {subject}: {report.summary.cases:,} cases checked "
        f"(depth {report.depth}, seed {report.seed})"
    )
    if environment.patches:
        yield f"With patches: {', '.join(environment.patches)}"
    yield from _table(report.results)
    if report.deviations:
        yield "Known deviations (the backend is wrong here; these tests did not pass):"
    for deviation in report.deviations:
        hit = {r.requirement for r in report.results if deviation.id in r.deviations}
        yield from _item(f"{deviation.id} ({', '.join(sorted(hit))}): {deviation.reason}")
    unsupported = Counter(r.message for r in report.results if r.status == "unsupported")
    if unsupported:
        yield "Unsupported (not checked):"
    for reason, count in unsupported.most_common():
        yield from _item(f"{count} test{'s' * (count > 1)}: {reason}")
    if unchecked := runs.unchecked_counts(report):
        yield (
            f"FAILED: no sharding was checked on {device_list(unchecked)}, where the backend "
            "supports none of the selected tests, or none of layout."
        )
    if report.not_run:
        yield f"{len(report.not_run)} selected tests did not run."


def _item(text: str) -> list[str]:
    return textwrap.wrap(text, _WIDTH, initial_indent="  ", subsequent_indent="      ")


def _table(results: Sequence[Result]) -> Iterator[str]:
    cells: dict[tuple[str, int], list[Result]] = {}
    for result in results:
        cells.setdefault((result.area, result.devices), []).append(result)
    counts = sorted({devices for _, devices in cells})
    rows = [["cases (tests not passed)", *(f"{n} device{'s' * (n > 1)}" for n in counts)]]
    for area in AREAS:
        if any((area, count) in cells for count in counts):
            rows.append([area, *(_cell(cells.get((area, count), [])) for count in counts)])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows if cells else ():
        yield "   ".join(
            cell.ljust(width) for cell, width in zip(row, widths, strict=True)
        ).rstrip()


def _cell(results: Sequence[Result]) -> str:
    if not results:
        return "-"
    others = Counter("FAILED" if r.status in FAILING else r.status for r in results)
    del others["pass"]
    notes = ", ".join(f"{count} {status}" for status, count in sorted(others.items()))
    return f"{sum(result.cases for result in results):,}" + (f" ({notes})" if notes else "")
