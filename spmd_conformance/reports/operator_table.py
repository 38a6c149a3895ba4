"""How each operator outside the core fares in a run."""

from collections import Counter
from collections.abc import Iterator, Sequence

from spmd_conformance.reports import runs
from spmd_conformance.reports.schema import Report
from spmd_conformance.reports.text import markdown_code, markdown_text
from spmd_conformance.spec.operators import WORST_FIRST, worst


def standings(report: Report) -> dict[str, str]:
    """The worst of each operator, on any device count."""
    found: dict[str, str] = {}
    for result in report.results:
        for name, standing in result.operators.items():
            found[name] = worst(standing, found.get(name, standing))
    return found


def totals(report: Report) -> str:
    """Empty if the run drew none."""
    counts = Counter(standings(report).values())
    return ", ".join(f"{counts[name]} {name}" for name in reversed(WORST_FIRST) if counts[name])


def table(reports: Sequence[Report]) -> Iterator[str]:
    columns = list(map(standings, reports))
    yield f"| Operator | {' | '.join(markdown_code(runs.backend_name(r)) for r in reports)} |"
    yield "|---" * (len(reports) + 1) + "|"
    yield f"| All | {' | '.join(totals(report) or '-' for report in reports)} |"
    for name in sorted(set().union(*columns), key=lambda name: (name.lower().strip("_"), name)):
        cells = (markdown_text(column.get(name, "-")) for column in columns)
        yield f"| {markdown_text(name)} | {' | '.join(cells)} |"
