"""The changes between two runs, test by test."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple, get_args

from spmd_conformance.reports import runs
from spmd_conformance.reports.listing import Item, listing
from spmd_conformance.reports.schema import FAILING, Report, Result
from spmd_conformance.reports.text import markdown_code, printable

Kind = Literal["Regressions", "Disappeared", "Fixes", "Changed, still not passing", "New"]
BAD: tuple[Kind, ...] = ("Regressions", "Disappeared")


class Change(NamedTuple):
    kind: Kind
    item: Item


def changes_between(old: Report, new: Report) -> list[Change]:
    before, after = runs.by_key(old.results), runs.by_key(new.results)
    old_bugs, new_bugs = (
        {name for result in report.results for name in result.deviations} for report in (old, new)
    )
    changes = [
        Change("Disappeared", Item.of(result, f"was {result.status}", ""))
        for key, result in before.items()
        if key not in after
    ]
    appeared, vanished = new_bugs - old_bugs, old_bugs - new_bugs
    for key, now in after.items():
        if key not in before:
            changes.append(Change("New", Item.of(now, now.status, runs.gist(now))))
        elif change := _change(before[key], now, appeared, vanished):
            changes.append(change)
    return changes


def _change(was: Result, now: Result, appeared: set[str], vanished: set[str]) -> Change | None:
    def change(kind: Kind, why: str) -> Change:
        return Change(kind, Item.of(now, f"{was.status} -> {now.status}", why))

    if was.status == now.status == "known":
        # Which tests meet a bug varies with the seed, so only its presence in the run counts.
        if gained := sorted(appeared.intersection(now.deviations)):
            return change("Regressions", f"now also {', '.join(gained)}")
        if lost := sorted(vanished.intersection(was.deviations)):
            return change("Fixes", f"no longer {', '.join(lost)}")
    if was.status == now.status:
        return None
    if now.status == "pass":
        return change("Fixes", runs.gist(was))
    if was.status == "pass" or (now.status in FAILING and was.status not in FAILING):
        return change("Regressions", runs.gist(now))
    return change("Changed, still not passing", runs.gist(now))


def diff_lines(
    old: Report, new: Report, changes: Sequence[Change], markdown: bool
) -> Iterator[str]:
    quote, bullet = (markdown_code, "- ") if markdown else (printable, "")
    if markdown:
        yield "## What changed\n"
    for name, report in (("Old", old), ("New", new)):
        drawn = f"depth {report.depth}, seed {report.seed}"
        yield f"{bullet}{name}: {quote(runs.title(report))}, {drawn}"
    if old.suite.digest != new.suite.digest:
        yield f"{bullet}The suites differ, so a change may come from a test and not the backend."
    if new.stopped:
        yield f"{bullet}The new run stopped early: {quote(new.stopped)}"
    counts = Counter(change.kind for change in changes)
    totals = ", ".join(f"{kind.lower()}: {counts[kind]:,}" for kind in (*BAD, "Fixes"))
    yield f"\n{totals.capitalize()}." if changes else "\nNo test changed."
    for kind in filter(counts.get, get_args(Kind)):
        yield f"\n{'### ' * markdown}{kind} ({counts[kind]:,})" + "\n" * markdown
        yield from listing([change.item for change in changes if change.kind == kind], markdown)
