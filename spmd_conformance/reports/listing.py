"""A list of tests by requirement, as text or Markdown."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from spmd_conformance.reports import runs
from spmd_conformance.reports.schema import Result
from spmd_conformance.reports.text import device_list, markdown_code, printable, shortened
from spmd_conformance.spec.requirements import REQUIREMENTS

# GitHub drops a job summary of over 1 MiB.
_MARKDOWN_TESTS_PER_REQUIREMENT = 5


class Item(NamedTuple):
    requirement: str
    test: str
    devices: int
    state: str
    why: str

    @classmethod
    def of(cls, result: Result, state: str, why: str) -> "Item":
        requirement = runs.requirement_of(result.test, result.requirement)
        return cls(requirement, result.test, result.devices, state, why)


def listing(items: Iterable[Item], markdown: bool) -> Iterator[str]:
    """A test that fares alike on several device counts gets one line."""
    quote, bullet = (markdown_code, "- ") if markdown else (printable, "  ")
    groups: dict[str, dict[tuple[str, str], list[Item]]] = {}
    for item in sorted(items):
        groups.setdefault(item.requirement, {}).setdefault((item.test, item.state), []).append(item)
    for name in sorted(groups, key=runs.requirement_order):
        known = REQUIREMENTS.get(name)
        yield bullet + (f"{name} ({known.level}) {known.text}" if known else quote(name))
        lines = list(groups[name].values())
        shown = lines[:_MARKDOWN_TESTS_PER_REQUIREMENT] if markdown else lines
        for alike in shown:
            first, where = alike[0], device_list(item.devices for item in alike)
            why = f": {quote(shortened(first.why))}" if first.why else ""
            yield f"  {bullet}{quote(first.test)} on {where}: {first.state}{why}"
        if len(lines) > len(shown):
            yield f"  {bullet}and {len(lines) - len(shown):,} more"
