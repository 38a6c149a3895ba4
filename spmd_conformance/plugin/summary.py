"""The header and the closing summary of a run."""

from collections import Counter
from collections.abc import Iterator, Sequence

from spmd_conformance.plugin.options import Settings
from spmd_conformance.reports import runs
from spmd_conformance.reports.overview import overview_lines
from spmd_conformance.reports.schema import FAILING, Environment, Report, Result
from spmd_conformance.reports.text import device_list
from spmd_conformance.spec.requirements import AREAS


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
    if environment.without:
        yield f"spmd features not claimed: {', '.join(environment.without)}"


def summary_lines(report: Report, verbose: bool) -> Iterator[str]:
    yield from overview_lines(report, verbose)
    if verbose:
        yield from _table(report.results)
    yield f"{report.summary.cases:,} cases checked (depth {report.depth}, seed {report.seed})"
    if unchecked := runs.unchecked_counts(report):
        yield (
            f"FAILED: no sharding was checked on {device_list(unchecked)}, where the backend "
            "supports none of the selected tests, or none of layout."
        )
    if report.not_run:
        yield f"{len(report.not_run)} selected tests did not run."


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
