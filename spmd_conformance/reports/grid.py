"""Results laid out by requirement, with a column for each run or device count."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple
from urllib.parse import quote

from spmd_conformance.reports import kinds, runs
from spmd_conformance.reports.faults import Fault, doubts, faults_of
from spmd_conformance.reports.kinds import NOT_RUN
from spmd_conformance.reports.schema import Report, Result, TestKey
from spmd_conformance.reports.text import counted, device_list, shortened
from spmd_conformance.spec.releases import ListedRequirement


@dataclass
class Cell:
    requirement: ListedRequirement
    """As the suite of this run had it."""
    report: Report
    doubts: list[Fault]
    """Generated programs that go wrong with its operation."""
    results: list[Result] = field(default_factory=list)
    missing: list[TestKey] = field(default_factory=list)

    @property
    def others(self) -> list[Result]:
        """The results that are no pass, worst first."""
        others = [result for result in self.results if result.status != "pass"]
        return sorted(
            others, key=lambda r: (kinds.rank(r, self.report), r.status == "known", r.key)
        )

    @property
    def passes(self) -> list[Result]:
        return sorted((r for r in self.results if r.status == "pass"), key=lambda r: r.key)

    @property
    def status(self) -> str:
        worst = max((r.status for r in self.results), key=runs.BEST_TO_WORST.index, default="pass")
        if worst != "pass":
            return worst
        return NOT_RUN if self.missing else "in doubt" if self.doubts else "pass"

    @property
    def kinds(self) -> list[str]:
        """Of the tests that did not pass, worst first."""
        return [kinds.kind_of(r, self.report) for r in self.others] + [NOT_RUN] * len(self.missing)


class Column(NamedTuple):
    id: str
    """For links, so it does not depend on what else is on the page."""
    title: str
    notes: list[str]
    cells: dict[str, Cell]
    """By requirement."""
    report: Report

    def anchor(self, *parts: object) -> str:
        path = "/".join(map(str, [self.id, *parts]))
        return quote(path.replace("[", "/").replace("]", "").replace(" ", "-"), safe="/:+")

    def address(self, fault: Fault) -> str:
        if fault.tried:
            return self.anchor(fault.key.test, fault.key.devices)
        return self.anchor(fault.requirement.id)


def run_columns(reports: Sequence[Report]) -> list[Column]:
    seen: Counter[str] = Counter()
    columns = []
    for report in reports:
        name = runs.backend_name(report)
        seen[name] += 1
        unique = f"{name}.run{seen[name]}" if seen[name] > 1 else name
        title = ", ".join(filter(None, [name, runs.tolerances(report), runs.unclaimed(report)]))
        missing = runs.missing(report)
        cells = _cells(report, report.results, missing)
        columns.append(Column(unique, title, _notes(report, missing), cells, report))
    return columns


def _notes(report: Report, missing: Sequence[TestKey]) -> list[str]:
    environment = report.environment
    notes = [runs.devices_used(report)]
    if environment.patches:
        notes.append(f"patches: {', '.join(environment.patches)}")
    notes += [f"{name}={value}" for name, value in environment.options.items()]
    notes.append(f"depth {report.depth}, seed {report.seed}")
    if missing:
        notes.append(f"incomplete: {counted(len(missing), 'test')} not run")
    if report.stopped:
        notes.append(f"stopped early: {shortened(report.stopped, 80)}")
    if runs.release_of(report) is None:
        notes.append("another version of the suite")
    elif runs.of_older_suite(report):
        notes.append(f"an older, weaker suite ({report.suite.version})")
    return notes


def device_columns(report: Report) -> list[Column]:
    columns = []
    for count in report.device_counts:
        cells = _cells(report, (r for r in report.results if r.devices == count), ())
        columns.append(Column(device_list([count]), device_list([count]), [], cells, report))
    return columns


def _cells(
    report: Report, results: Iterable[Result], missing: Iterable[TestKey]
) -> dict[str, Cell]:
    cells: dict[str, Cell] = {}
    siblings = {result.test: result for result in report.results}
    doubted = doubts(faults_of(report))

    def cell(test: str) -> Cell:
        requirement = runs.requirement_of(report, test, siblings.get(test))
        empty = Cell(requirement, report, doubted.get(requirement.id, []))
        return cells.setdefault(requirement.id, empty)

    for result in results:
        cell(result.test).results.append(result)
    for key in missing:
        cell(key.test).missing.append(key)
    return cells


def rows_by_area(columns: Sequence[Column]) -> dict[str, list[ListedRequirement]]:
    """Where suites word a requirement differently, this suite's words head the row."""
    oldest_first = sorted(columns, key=lambda column: not runs.of_older_suite(column.report))
    rows = {name: cell.requirement for c in oldest_first for name, cell in c.cells.items()}
    areas: dict[str, list[ListedRequirement]] = {}
    for name in sorted(rows, key=runs.requirement_order):
        areas.setdefault(rows[name].area, []).append(rows[name])
    return areas


def row_kinds(row: ListedRequirement, columns: Sequence[Column]) -> dict[str, int]:
    found = Counter(kind for c in columns if row.id in c.cells for kind in c.cells[row.id].kinds)
    return {kind: found[kind] for kind in kinds.WORST_FIRST if kind in found}


def score(column: Column, rows: Iterable[ListedRequirement]) -> str:
    """How many of `rows` that were MUSTs for this run were met by every one of their tests."""
    cells = [column.cells[row.id] for row in rows if row.id in column.cells]
    statuses = Counter(cell.status for cell in cells if cell.requirement.level == "MUST")
    if not statuses:
        return "-"
    unknown = f" ({statuses[NOT_RUN]} not run)" if statuses[NOT_RUN] else ""
    return f"{statuses['pass']} of {statuses.total()}{unknown}"
