"""Runs as Markdown: the scoreboard alone, or a CI job's summary."""

from collections.abc import Iterable, Iterator, Sequence

from spmd_conformance.reports import runs
from spmd_conformance.reports.grid import rows_by_area, run_columns, score
from spmd_conformance.reports.listing import Group, Item, listing
from spmd_conformance.reports.schema import FAILING, Report, Result
from spmd_conformance.reports.text import markdown_code, markdown_text


def scoreboard(reports: Sequence[Report]) -> Iterator[str]:
    columns = run_columns(reports)
    areas = rows_by_area(columns)
    every_row = [row for rows in areas.values() for row in rows]
    yield _row("MUST requirements met", (markdown_text(column.title) for column in columns))
    yield "|---" * (len(columns) + 1) + "|"
    for area, rows in areas.items():
        yield _row(markdown_text(area), (score(column, rows) for column in columns))
    yield _row("**All areas**", (f"**{score(column, every_row)}**" for column in columns))
    yield _row("Cases compared", (f"{sum(r.cases for r in p.results):,}" for p in reports))
    yield _row("Known deviations", (str(len(report.deviations)) for report in reports))
    yield _row("Other failing tests", (f"{len(_failures(report)):,}" for report in reports))
    yield _row("Run", ("<br>".join(map(markdown_text, column.notes)) for column in columns))


def job_summary(reports: Sequence[Report]) -> Iterator[str]:
    yield "## SPMD conformance\n"
    yield from scoreboard(reports)
    for report in reports:
        if failures := _failures(report):
            yield f"\n### Failures of {markdown_code(runs.title(report))}\n"
            yield from listing(failures, markdown=True)


def _failures(report: Report) -> list[Item]:
    return [
        Item(_group(report, result), result.key, result.status, runs.gist(result))
        for result in report.results
        if result.status in FAILING
    ]


def _group(report: Report, result: Result) -> Group:
    requirement = runs.requirement_of(report, result.test, result)
    order, _ = runs.requirement_order(requirement.id)
    if not requirement.text:  # No list that we know has it, so its id is the report's word.
        return Group(order, "", requirement.id)
    return Group(order, f"{requirement.id} ({requirement.level}) {requirement.text}")


def _row(heading: str, cells: Iterable[str]) -> str:
    return f"| {' | '.join([heading, *cells])} |"
