"""A list of tests under headings, as text or Markdown."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from spmd_conformance.reports.schema import TestKey
from spmd_conformance.reports.text import device_list, markdown_code, printable, shortened

# GitHub drops a job summary of over 1 MiB.
_MARKDOWN_GROUPS, _MARKDOWN_TESTS_PER_GROUP = 100, 5


class Group(NamedTuple):
    order: int
    heading: str
    """Our own words."""
    detail: str = ""
    """Words from a report."""


class Item(NamedTuple):
    group: Group
    key: TestKey
    state: str
    why: str


def listing(items: Iterable[Item], markdown: bool) -> Iterator[str]:
    """A test that fares alike on several device counts gets one line."""
    quote, bullet = (markdown_code, "- ") if markdown else (printable, "  ")
    groups: dict[Group, dict[tuple[str, str], list[Item]]] = {}
    for item in sorted(items):
        groups.setdefault(item.group, {}).setdefault((item.key.test, item.state), []).append(item)
    listed = list(groups)[: _MARKDOWN_GROUPS if markdown else None]
    for group in listed:
        detail = group.detail and quote(shortened(group.detail))
        yield bullet + ": ".join(filter(None, [group.heading, detail]))
        lines = list(groups[group].values())
        shown = lines[:_MARKDOWN_TESTS_PER_GROUP] if markdown else lines
        for alike in shown:
            first, where = alike[0], device_list(item.key.devices for item in alike)
            why = f": {quote(shortened(first.why))}" if first.why else ""
            yield f"  {bullet}{quote(first.key.test)} on {where}: {first.state}{why}"
        if len(lines) > len(shown):
            yield f"  {bullet}and {len(lines) - len(shown):,} more"
    if len(groups) > len(listed):
        yield f"{bullet}and {len(groups) - len(listed):,} more"
