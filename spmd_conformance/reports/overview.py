"""What a reader wants to know first. The terminal, the Markdown and the pages all show this."""

import textwrap
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from spmd_conformance.reports import runs, verdict
from spmd_conformance.reports.causes import (
    NOT_CHECKED,
    QUESTIONS,
    RAISES,
    UNEXPLAINED,
    WRONG_VALUES,
    Cause,
    causes_of,
)
from spmd_conformance.reports.faults import Fault, doubts, faults_of
from spmd_conformance.reports.schema import Report
from spmd_conformance.reports.text import counted, printable, shortened, some
from spmd_conformance.spec.features import Features

NO_VERDICT, SAFE = "no verdict", "Safe to use"

_BY_EVIDENCE = "This version or device is new to us, so each known deviation was tried"
_WIDTH = 100
_CAUSES_ON_A_SCREEN = 3


class Area(NamedTuple):
    """The core, features and combinations, by what can be said of them."""

    name: str
    title: str
    """With a warning, if the feature of the same name is not among what is safe."""
    safe: list[str]
    failing: list[str]
    undecided: list[str]

    @property
    def apart(self) -> list[str]:
        """The combinations that are not safe, though their features are, one by one."""
        others = (*self.failing, *self.undecided)
        return [each for each in others if set(each.split("+")) <= set(self.safe)]


class Answer(NamedTuple):
    question: str
    causes: list[Cause]
    notes: list[str]

    @property
    def extent(self) -> str:
        if not self.causes:
            return "" if self.notes else "nothing" if self.question == NOT_CHECKED else "none found"
        in_core = sum(cause.in_core for cause in self.causes)
        return counted(len(self.causes), "cause") + f", {in_core} in the core" * bool(in_core)


class Overview(NamedTuple):
    verdict: str
    claim: str
    """A sentence on the widest claim that holds."""
    option: str
    """What to type for that claim. It ends the sentence."""
    obstacles: list[str]
    """The MUSTs that are not met in the core."""
    safe_heading: str
    areas: list[Area]
    answers: list[Answer]

    @property
    def safe(self) -> list[tuple[str, str]]:
        """Areas, and what is safe in them."""
        by_text: dict[str, list[str]] = {}
        for area in filter(lambda area: area.safe, self.areas):
            text = ", ".join(area.safe)
            if area.apart:
                text += f"; but not {', '.join(area.apart)} together"
            elif not (area.failing or area.undecided):
                text = "all that was checked"
            by_text.setdefault(text, []).append(area.title)
        return [(", ".join(names), text) for text, names in by_text.items()]


def overview_of(report: Report) -> Overview:
    faults = faults_of(report)
    causes, known = causes_of(report, faults), runs.release_of(report) is not None
    answers = []
    for question, its_kinds in QUESTIONS.items():
        notes = list(_gaps(report)) if question == NOT_CHECKED else []
        answer = Answer(
            question, [cause for cause in causes if cause.worst.kind in its_kinds], notes
        )
        if answer.causes or question in (WRONG_VALUES, RAISES, NOT_CHECKED):
            answers.append(answer)
    if report.by_evidence:
        answers.append(Answer(_BY_EVIDENCE, [], list(_since_known_versions(report, causes))))
    shown = [fault for fault in faults if fault.must and fault.tried]
    in_core = {fault.requirement.id for fault in shown if not fault.features}
    obstacles = sorted(in_core, key=runs.requirement_order)
    thorough = report.depth in verdict.CERTIFYING_DEPTHS
    whole = all(f.tried for f in faults if f.must and f.key.devices in report.device_counts)
    decided = known and (shown or (thorough and whole))
    return Overview(
        verdict.verdict_of(report).overall if decided else NO_VERDICT,
        *_claim(report, shown, bool(obstacles), thorough and whole),
        obstacles,
        SAFE if thorough else "No fault found in a quick run",
        list(_areas(report, faults)) if known else [],
        answers,
    )


def _claim(report: Report, faults: Sequence[Fault], in_core: bool, whole: bool) -> tuple[str, str]:
    release = runs.release_of(report)
    if release is None:
        return "This release does not know the tests of its suite.", ""
    without = verdict.to_leave_out(report, faults)
    if in_core and not release.features:
        return "Its suite had no optional features, so every failure counts as core.", ""
    if in_core:
        none = "No claim would hold, because of the core."
        if not without:
            return none, ""
        return f"{none} With that mended, it would need at least", _option(report, without)
    if not whole or verdict.short_of_devices(report):
        if not without:
            return "This run checks too little to earn a claim.", ""
        return "A whole run would need at least", _option(report, without)
    while unfed := verdict.unfed(report, without):
        without = without.union(unfed)
    if without:
        return "The widest claim that would have held is", _option(report, without)
    return "All that is claimed conforms.", ""


def _option(report: Report, without: Features) -> str:
    return f"--spmd-without {','.join(sorted(without.union(report.environment.without)))}"


def _areas(report: Report, faults: Sequence[Fault]) -> Iterator[Area]:
    """What a generated program puts in doubt is not safe, though the area's own tests pass."""
    profile, release = report.environment.profile, runs.known_release(report)
    listed = {release.requirement_of(test, profile) for test in runs.claimed_tests(report)}
    doubted = doubts(faults)
    borrowed = [
        fault._replace(requirement=requirement)
        for requirement in listed
        for fault in doubted.get(requirement.id, ())
    ]
    with_programs = verdict.by_feature(report, [*faults, *borrowed])
    tried = verdict.by_feature(report, [fault for fault in faults if fault.tried])
    for area, cells in with_programs.items():
        safe = [name for name, found in cells.items() if found == "conformant"]
        failing = [name for name, found in tried[area].items() if found == "not conformant"]
        undecided = [name for name in cells if name not in {*safe, *failing}]
        lacking = area in release.features.get(profile, ()) and area not in safe
        yield Area(area, area + f" (but not {area} itself)" * lacking, safe, failing, undecided)


def _since_known_versions(report: Report, causes: Sequence[Cause]) -> Iterator[str]:
    new = sum(cause.is_new for cause in causes)
    fixed = sorted({name for result in report.results for name in result.fixed})
    yield f"New: {counted(new, 'cause')}, marked NEW above." if new else "New: nothing."
    yield f"Fixed: {', '.join(fixed) or 'nothing'}."
    yield f"Unchanged: {counted(len(report.deviations), 'known deviation')}."


def _gaps(report: Report) -> Iterator[str]:
    if report.environment.without:
        yield f"Not claimed: {', '.join(report.environment.without)}."
    if runs.release_of(report):
        if verdict.short_of_devices(report):
            yield verdict.TOO_FEW_DEVICES
        elif unfed := verdict.unfed(report):
            yield f"Claimed, but no case of a MUST had: {', '.join(unfed)}."
    if report.depth not in verdict.CERTIFYING_DEPTHS:
        yield f"Most cases: depth {report.depth} runs only a few of each test."
    if runs.emulated(report):
        yield "Real hardware: the devices were emulated."


def overview_lines(report: Report, verbose: bool = False, more: str = "-v shows") -> Iterator[str]:
    """One screen, unless `verbose`."""
    overview, most = overview_of(report), None if verbose else _CAUSES_ON_A_SCREEN
    yield f"{overview.verdict.upper()}: {printable(runs.title(report))}"
    if caution := runs.suite_caution(report):
        yield caution
    yield from _wrapped(overview.claim, "")
    if overview.option:
        yield f"  {printable(overview.option)}"
    if overview.obstacles:
        in_the_way = some(overview.obstacles, len(overview.obstacles) if verbose else 8, ", ")
        yield from _wrapped(f"Not met in the core: {in_the_way}", "")
    yield f"{overview.safe_heading}:{' nothing' * (not overview.safe)}"
    for areas, text in overview.safe:
        yield from _wrapped(f"{areas}: {text}")
    for answer in overview.answers:
        yield f"{answer.question}: {answer.extent}".rstrip()
        for cause in answer.causes[:most]:
            ids = f" [{', '.join(cause.requirements)}]" * verbose
            line = f"{cause.name} ({cause.scope}): {cause.text}{ids}"
            yield from _wrapped(line) if verbose else [shortened(f"  {printable(line)}", _WIDTH)]
        for note in answer.notes:
            yield from _wrapped(note)
    if drafted := sum(known.reason.startswith(UNEXPLAINED) for known in report.deviations):
        yield f"{UNEXPLAINED}: {counted(drafted, 'known deviation')} with no reason yet."
    if not verbose and any(answer.causes for answer in overview.answers):
        total = sum(len(answer.causes) for answer in overview.answers)
        yield f"{more} {counted(total, 'cause')} in full."


def _wrapped(text: str, indent: str = "  ") -> list[str]:
    return textwrap.wrap(
        printable(text),
        _WIDTH,
        initial_indent=indent,
        subsequent_indent=indent + "    ",
        break_on_hyphens=False,
    )
