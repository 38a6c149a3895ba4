"""Runs as Markdown: the scoreboard alone, or a CI job's summary."""

from collections.abc import Iterable, Iterator, Sequence

from spmd_conformance.reports import runs
from spmd_conformance.reports.causes import QUESTIONS
from spmd_conformance.reports.grid import rows_by_area, run_columns, score
from spmd_conformance.reports.listing import Group, Item, listing
from spmd_conformance.reports.overview import SAFE, Answer, Overview, overview_of
from spmd_conformance.reports.schema import FAILING, Report, Result
from spmd_conformance.reports.text import counted, markdown_code, markdown_text, shortened, some
from spmd_conformance.spec.features import CORE

_CAUSES_IN_A_SUMMARY = 10


def scoreboard(reports: Sequence[Report]) -> Iterator[str]:
    columns, overviews = run_columns(reports), list(map(overview_of, reports))
    every_row = [row for rows in rows_by_area(columns).values() for row in rows]
    yield _row("Backend", ([column.title] for column in columns))
    yield "|---" * (len(columns) + 1) + "|"
    yield _row("**Verdict**", ([each.verdict] for each in overviews))
    yield _row("Claim", ([each.claim, each.option] for each in overviews))
    yield _row("Not met in the core", ([some(each.obstacles, 8, ", ")] for each in overviews))
    yield _row("Safe to use", map(_safe_in_short, overviews))
    for question in QUESTIONS:
        answers = [[a for a in each.answers if a.question == question] for each in overviews]
        if any(answers):
            yield _row(question, (_in_short(*found) if found else [] for found in answers))
    yield _row("MUSTs met", ([score(column, every_row)] for column in columns))
    cases = (counted(sum(result.cases for result in report.results), "case") for report in reports)
    yield _row("Run", (["; ".join([n, *c.notes])] for n, c in zip(cases, columns, strict=True)))


def _safe_in_short(overview: Overview) -> list[str]:
    whole, lines = [], []
    for area in filter(lambda area: area.safe, overview.areas):
        if area.failing or area.undecided:
            core, features = CORE in area.safe, counted(len({*area.safe} - {CORE}), "feature")
            lines.append(f"{area.title} ({'core and ' * core}{features})")
        else:
            whole.append(area.title)
    safe = ", ".join(whole + lines) or "nothing"
    return [safe if overview.safe_heading == SAFE else f"{overview.safe_heading}: {safe}"]


def _in_short(answer: Answer) -> list[str]:
    worst = [cause.name for cause in answer.causes[:1] if cause.worst.deviation]
    new = sum(cause.is_new for cause in answer.causes)
    count = answer.extent + f", {new} new" * bool(new)
    return [", such as ".join([count, *worst]), *answer.notes]


def job_summary(reports: Sequence[Report]) -> Iterator[str]:
    yield "## SPMD conformance\n"
    yield from scoreboard(reports)
    for report in reports:
        yield from _overview(report)
        if failures := _failures(report):
            yield f"\n### Failures of {markdown_code(runs.title(report))}\n"
            yield from listing(failures, markdown=True)


def _overview(report: Report) -> Iterator[str]:
    overview = overview_of(report)
    yield f"\n### {overview.verdict.capitalize()}: {markdown_code(runs.title(report))}\n"
    yield f"{overview.claim} {overview.option and markdown_code(overview.option)}".rstrip()
    yield f"\n**{overview.safe_heading}:**{' nothing' * (not overview.safe)}\n"
    yield from (f"- {areas}: {markdown_text(text)}" for areas, text in overview.safe)
    for answer in overview.answers:
        yield f"\n**{answer.question}:** {answer.extent}".rstrip() + "\n"
        for cause in answer.causes[:_CAUSES_IN_A_SUMMARY]:
            name, text = (markdown_code(shortened(part)) for part in (cause.name, cause.text))
            yield f"- {name} ({markdown_text(cause.scope)}): {text}"
        if answer.causes[_CAUSES_IN_A_SUMMARY:]:
            yield f"- and {len(answer.causes) - _CAUSES_IN_A_SUMMARY:,} more"
        yield from (f"- {markdown_text(note)}" for note in answer.notes)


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


def _row(heading: str, cells: Iterable[Iterable[str]]) -> str:
    texts = ("<br>".join(map(markdown_text, filter(None, lines))) or "-" for lines in cells)
    return f"| {' | '.join([heading, *texts])} |"
