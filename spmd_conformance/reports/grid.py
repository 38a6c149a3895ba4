"""Results laid out by requirement, with a column for each run or device count."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from spmd_conformance.reports import runs
from spmd_conformance.reports.schema import KnownDeviation, Report, Result, TestKey
from spmd_conformance.reports.text import counted, device_list, shortened
from spmd_conformance.spec.requirements import REQUIREMENTS

NOT_RUN = "not run"
_UNLISTED = "other"


@dataclass
class Cell:
    results: list[Result] = field(default_factory=list)
    missing: list[TestKey] = field(default_factory=list)

    @property
    def others(self) -> list[Result]:
        """The results that are no pass, worst first."""
        others = [result for result in self.results if result.status != "pass"]
        return sorted(others, key=lambda r: (-runs.BEST_TO_WORST.index(r.status), r.key))

    @property
    def example(self) -> Result:
        """The result that best shows what is wrong: one with a misplaced tile, if there is one."""

        def misplaced(result: Result) -> bool:
            picture = result.failure.picture if result.failure else None
            return picture is not None and picture.expected != picture.observed

        return max(self.others, key=misplaced)

    @property
    def passes(self) -> list[Result]:
        return sorted((r for r in self.results if r.status == "pass"), key=lambda r: r.key)

    @property
    def status(self) -> str:
        others = self.others
        return others[0].status if others else NOT_RUN if self.missing else "pass"

    @property
    def statuses(self) -> Counter[str]:
        return Counter([*(r.status for r in self.results), *[NOT_RUN] * len(self.missing)])


class Column(NamedTuple):
    title: str
    notes: list[str]
    cells: dict[str, Cell]
    """By requirement."""
    deviations: dict[str, KnownDeviation]


class Row(NamedTuple):
    id: str
    level: str
    area: str
    text: str
    source: str


def run_column(report: Report) -> Column:
    environment, missing = report.environment, runs.missing(report)
    notes = [runs.devices_used(report)]
    if environment.patches:
        notes.append(f"patches: {', '.join(environment.patches)}")
    notes += [f"{name}={value}" for name, value in environment.options.items()]
    notes.append(f"depth {report.depth}, seed {report.seed}")
    if missing:
        notes.append(f"incomplete: {counted(len(missing), 'test')} not run")
    if report.stopped:
        notes.append(f"stopped early: {shortened(report.stopped, 80)}")
    if not runs.of_this_suite(report):
        notes.append("another version of the suite")
    return _column(runs.backend_name(report), notes, report, report.results, missing)


def device_columns(report: Report) -> list[Column]:
    results: dict[int, list[Result]] = {count: [] for count in report.device_counts}
    for result in report.results:
        results[result.devices].append(result)
    return [_column(device_list([n]), [], report, found, ()) for n, found in results.items()]


def _column(
    title: str,
    notes: list[str],
    report: Report,
    results: Iterable[Result],
    missing: Iterable[TestKey],
) -> Column:
    cells: dict[str, Cell] = {}
    for result in results:
        name = runs.requirement_of(result.test, result.requirement)
        cells.setdefault(name, Cell()).results.append(result)
    for key in missing:
        cells.setdefault(runs.requirement_of(key.test, _UNLISTED), Cell()).missing.append(key)
    return Column(title, notes, cells, {known.id: known for known in report.deviations})


def rows_by_area(columns: Sequence[Column]) -> dict[str, list[Row]]:
    areas: dict[str, list[Row]] = {}
    for name in sorted({name for c in columns for name in c.cells}, key=runs.requirement_order):
        known = REQUIREMENTS.get(name)
        row = (
            Row(name, known.level, known.area, known.text, known.source)
            if known
            else Row(name, "", _UNLISTED, "This release has no such requirement.", "")
        )
        areas.setdefault(row.area, []).append(row)
    return areas


def score(column: Column, rows: Iterable[Row]) -> str:
    """How many of the MUSTs among `rows` were met by every one of their tests."""
    cells = [column.cells[row.id] for row in rows if row.level == "MUST" and row.id in column.cells]
    if not cells:
        return "-"
    statuses = Counter(cell.status for cell in cells)
    unknown = f" ({statuses[NOT_RUN]} not run)" if statuses[NOT_RUN] else ""
    return f"{statuses['pass']} of {len(cells)}{unknown}"
