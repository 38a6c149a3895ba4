"""Faults grouped by cause, under the questions that every output answers."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from spmd_conformance.reports import kinds, runs
from spmd_conformance.reports.faults import Fault, label, least
from spmd_conformance.reports.schema import Report
from spmd_conformance.reports.text import counted, some

UNEXPLAINED = "UNEXPLAINED"
"""How the reason of a drafted deviation begins."""

WRONG_VALUES, RAISES = "Wrong values, with no error", "Crashes, hangs or raises"
NOT_CHECKED = "Not checked"
QUESTIONS = {
    WRONG_VALUES: ("wrong values",),
    "Other wrong results, with no error": ("wrong result", "wrong layout", "sign of zero"),
    RAISES: ("crash", "hang", "exception"),
    "Limits: refused on purpose": (kinds.LIMIT,),
    NOT_CHECKED: kinds.UNCHECKED,
}


class Cause(NamedTuple):
    worst: Fault
    """A fault of a MUST, if it has one."""
    where: str
    """The features that it needs, or the core."""
    requirements: list[str]
    text: str

    @property
    def is_new(self) -> bool:
        return not self.worst.deviation and self.worst.kind not in kinds.UNCHECKED

    @property
    def name(self) -> str:
        return self.worst.deviation or f"{'NEW ' * self.is_new}{self.worst.kind}"

    @property
    def in_core(self) -> bool:
        return self.worst.must and not self.worst.features

    @property
    def scope(self) -> str:
        """Such as "core; COPY-2, COPY-3". A known deviation's name says more than its ids."""
        ids = some(self.requirements, 2, ", ") * (not self.worst.deviation)
        return "; ".join(filter(None, [self.where, ids, "SHOULD" * (not self.worst.must)]))


def causes_of(report: Report, faults: Iterable[Fault]) -> list[Cause]:
    """What nobody has explained comes first, then what breaks a MUST, then what is in the core."""
    groups: dict[tuple[str, str], list[Fault]] = {}
    for fault in faults:
        shared = kinds.error_text(fault.kind, fault.summary or fault.kind) or fault.requirement.id
        # One deviation can raise in the core, and give wrong values only with some feature.
        question = next(name for name, its in QUESTIONS.items() if fault.kind in its)
        key = (question, fault.deviation) if fault.deviation else (fault.kind, shared)
        groups.setdefault(key, []).append(fault)
    reasons = {known.id: known.reason for known in report.deviations}
    return sorted(
        (_cause(group, reasons.get(group[0].deviation)) for group in groups.values()),
        key=lambda c: (bool(c.worst.deviation), _rank(c.worst), -len(c.requirements), c.name),
    )


def _rank(fault: Fault) -> tuple[bool, int, int]:
    return not fault.must, len(fault.features), kinds.WORST_FIRST.index(fault.kind)


def _cause(faults: Sequence[Fault], reason: str | None) -> Cause:
    worst = min(faults, key=_rank)
    text = reason or worst.summary
    if worst.kind in kinds.UNCHECKED:
        tests = counted(len({fault.key for fault in faults}), "test")
        text = ": ".join(filter(None, [tests, text]))
    needed = least(fault.features for fault in faults if fault.must == worst.must)
    return Cause(
        worst,
        some(map(label, needed), 2, ", "),
        sorted({fault.requirement.id for fault in faults}, key=runs.requirement_order),
        text,
    )
