"""The changes between two runs, test by test, grouped by cause."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple, get_args

from spmd_conformance.reports import kinds, runs
from spmd_conformance.reports.listing import Group, Item, listing
from spmd_conformance.reports.schema import FAILING, Report, Result
from spmd_conformance.reports.text import markdown_code, printable
from spmd_conformance.spec.operators import RIGHT, WRONG

Heading = Literal[
    "Regressions",
    "Disappeared",
    "Fixes",
    "Passing, but not shown to be fixed",
    "Changed, still not passing",
    "Newly checked",
]
_BAD: tuple[Heading, ...] = ("Regressions", "Disappeared")
_TIGHT_TO_LOOSE = {"float64": 0, "float32": 1, "float16": 2, "bfloat16": 3}


class Change(NamedTuple):
    heading: Heading
    item: Item


def changes_between(old: Report, new: Report) -> list[Change]:
    before, after = runs.by_key(old.results), runs.by_key(new.results)
    old_bugs, new_bugs = (
        {name for result in report.results for name in result.deviations} for report in (old, new)
    )
    same_cases = (old.suite, old.depth, old.seed) == (new.suite, new.depth, new.seed)
    same_claim = set(old.environment.without) == set(new.environment.without)
    comparable = same_cases and same_claim and not _precision_lowered(old, new)
    changes = [
        Change("Disappeared", _item(old, was, f"was {was.status}"))
        for key, was in before.items()
        if key not in after and runs.needs(old, key.test).isdisjoint(new.environment.without)
    ]
    for key, now in after.items():
        if key not in before:
            changes.append(Change("Newly checked", _item(new, now, now.status)))
            continue
        was = before[key]
        if was.operators and now.operators:
            changes += _of_operators(was, now, same_cases)
            if {was.status, now.status}.isdisjoint(FAILING):
                continue  # Its samples are torch's own, and differ from version to version.
        # Which tests meet a bug varies with the seed, so only its presence in the run counts.
        gained, lost = set(now.deviations) - old_bugs, set(was.deviations) - new_bugs
        other_kind = kinds.kind_of(was, old) != kinds.kind_of(now, new)
        heading = _heading(was, now, comparable, bool(gained), bool(lost), other_kind)
        if heading != "Regressions" and comparable and _spread_to_core(was, now):
            state = f"{was.status} -> {now.status}, now in the core"
            changes.append(Change("Regressions", _item(new, now, state)))
        elif heading:
            state = f"{was.status} -> {now.status}"
            if was.status == now.status and was.cases != now.cases:
                state += f", {was.cases:,} -> {now.cases:,} cases"
            if was.status == now.status == "known" and (gained or lost):
                state += ", now also with this" if gained else ", now without this"
                cause = ", ".join(sorted(gained or lost))
                changes.append(Change(heading, _item(new, now, state, cause)))
            else:
                report, result = (old, was) if now.status == "pass" else (new, now)
                changes.append(Change(heading, _item(report, result, state)))
    return changes


def _of_operators(was: Result, now: Result, same_cases: bool) -> Iterator[Change]:
    for name, standing in now.operators.items():
        earlier = was.operators.get(name, standing)
        if earlier != standing:
            heading: Heading = "Changed, still not passing"
            if earlier == RIGHT or standing == WRONG:
                heading = "Regressions"
            elif standing == RIGHT:
                heading = "Fixes" if same_cases else "Passing, but not shown to be fixed"
            kind = "wrong values" if WRONG in (earlier, standing) else "exception"
            group = Group(kinds.WORST_FIRST.index(kind), "operator", name)
            yield Change(heading, Item(group, now.key, "changed", f"{earlier} -> {standing}"))


def _heading(
    was: Result, now: Result, comparable: bool, gained_bug: bool, lost_bug: bool, other_kind: bool
) -> Heading | None:
    if was.cases and not now.cases:
        return "Regressions"
    if now.status == "pass":
        if was.status in ("pass", "unsupported", "error"):
            return None if was.status == "pass" else "Newly checked"
        # With fewer cases, the one that failed may be missing, as a deviation's example can be.
        ran_again = comparable and now.cases >= was.cases
        return "Fixes" if ran_again else "Passing, but not shown to be fixed"
    if was.status == "pass" or (now.status in FAILING and was.status not in FAILING):
        return "Regressions"
    if now.status in ("unsupported", "error") and was.status not in ("unsupported", "error"):
        return "Regressions"
    if was.status == now.status == "unsupported" and comparable and now.cases < was.cases:
        return "Regressions"
    if was.status == now.status == "known":
        return "Regressions" if gained_bug else "Changed, still not passing" if lost_bug else None
    if was.status != now.status or other_kind:
        return "Changed, still not passing"
    return None


def _spread_to_core(was: Result, now: Result) -> bool:
    spared = was.findings and all(finding.features for finding in was.findings)
    return bool(spared) and not all(finding.features for finding in now.findings)


def _item(report: Report, result: Result, state: str, cause: str = "") -> Item:
    kind, why = kinds.kind_of(result, report), runs.gist(result)
    if result.status == "known":
        cause, why = cause or why, ""
    elif cause := kinds.error_text(kind, why):
        why = "" if cause == why else why
    else:
        requirement = runs.requirement_of(report, result.test, result)
        cause = f"{requirement.id} ({requirement.level}) {requirement.text}".strip()
    return Item(Group(kinds.rank(result, report), kind, cause), result.key, state, why)


def _precision_lowered(old: Report, new: Report) -> bool:
    was, now = (_TIGHT_TO_LOOSE.get(r.environment.precision, 4) for r in (old, new))
    return now > was


def _dropped(old: Report, new: Report) -> str:
    """The features that only the old run claims."""
    return ", ".join(sorted(set(new.environment.without) - set(old.environment.without)))


def regressed(old: Report, new: Report, changes: Sequence[Change]) -> bool:
    weaker = _precision_lowered(old, new) or bool(_dropped(old, new))
    return weaker or any(change.heading in _BAD for change in changes)


def diff_lines(
    old: Report, new: Report, changes: Sequence[Change], markdown: bool
) -> Iterator[str]:
    quote, bullet = (markdown_code, "- ") if markdown else (printable, "")
    if markdown:
        yield "## What changed\n"
    for name, report in (("Old", old), ("New", new)):
        drawn = f"depth {report.depth}, seed {report.seed}"
        yield f"{bullet}{name}: {quote(runs.title(report))}, {drawn}"
    if old.suite != new.suite:
        yield f"{bullet}The suites differ, so a change may come from a test and not the backend."
    if new.stopped:
        yield f"{bullet}The new run stopped early: {quote(new.stopped)}"
    was, now = old.environment.precision, new.environment.precision
    if was != now:
        change = f"from {quote(was)} to {quote(now)}"
        if _precision_lowered(old, new):
            yield f"\nRegression: the precision was lowered {change}, so a pass says less."
        else:
            yield f"\nThe precision was raised {change}."
    if dropped := _dropped(old, new):
        yield f"\nRegression: the claim is narrower. No longer claimed: {quote(dropped)}."
    if added := _dropped(new, old):
        yield f"\nNewly claimed: {quote(added)}. A test may fail on cases that it did not have."
    counts = Counter(change.heading for change in changes)
    totals = ", ".join(f"{heading.lower()}: {counts[heading]:,}" for heading in (*_BAD, "Fixes"))
    yield f"\n{totals.capitalize()}." if changes else "\nNo test changed."
    for heading in filter(counts.get, get_args(Heading)):
        yield f"\n{'### ' * markdown}{heading} ({counts[heading]:,})" + "\n" * markdown
        yield from listing([c.item for c in changes if c.heading == heading], markdown)
